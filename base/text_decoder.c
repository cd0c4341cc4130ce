#include "base/text_decoder.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <zlib.h>

enum { INFLATE_STEP = 1 << 16, GZIP_WINDOW_BITS = 16 + MAX_WBITS };

static void drop_front(qt_buffer *buffer, size_t size) {
    if (size) {
        memmove(buffer->data, buffer->data + size, buffer->size - size);
        qt_buffer_truncate(buffer, buffer->size - size);
    }
}

static void move_all(qt_buffer *from, qt_buffer *to) {
    qt_buffer_append(to, from->data, from->size);
    qt_buffer_truncate(from, 0);
}

static bool starts_with(const qt_buffer *buffer, const char *mark) {
    return buffer->size >= strlen(mark) && memcmp(buffer->data, mark, strlen(mark)) == 0;
}

static bool may_grow_into(const qt_buffer *buffer, const char *mark) {
    return buffer->size < strlen(mark) && memcmp(qt_buffer_text(buffer), mark, buffer->size) == 0;
}

static qt_status recognise_compression(qt_text_decoder *decoder, bool ended, qt_error *err) {
    static const char gzip_mark[] = "\x1f\x8b";
    if (starts_with(&decoder->stored, gzip_mark)) {
        decoder->inflater = calloc(1, sizeof *decoder->inflater);
        if (!decoder->inflater || inflateInit2(decoder->inflater, GZIP_WINDOW_BITS) != Z_OK)
            return QT_FAIL_MEMORY(err);
        decoder->compression = QT_GZIP;
    } else if (ended || !may_grow_into(&decoder->stored, gzip_mark)) {
        decoder->compression = QT_UNCOMPRESSED;
    }
    return QT_OK;
}

static qt_status inflate_stored(qt_text_decoder *decoder, bool ended, qt_error *err) {
    z_stream *stream = decoder->inflater;
    stream->next_in = (Bytef *)decoder->stored.data;
    stream->avail_in = (uInt)decoder->stored.size;
    stream->avail_out = 1;
    while (stream->avail_in || (decoder->inside_member && !stream->avail_out)) {
        if (!decoder->inside_member && *stream->next_in == 0) { // archivers pad with zeros, as gzip allows
            stream->next_in++;
            stream->avail_in--;
            continue;
        }
        stream->next_out = qt_buffer_extend(&decoder->plain, INFLATE_STEP);
        stream->avail_out = INFLATE_STEP;
        int result = stream->next_out ? inflate(stream, Z_SYNC_FLUSH) : Z_MEM_ERROR;
        if (result == Z_MEM_ERROR)
            return QT_FAIL_MEMORY(err);
        qt_buffer_truncate(&decoder->plain, decoder->plain.size - stream->avail_out);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return QT_FAIL(err, QT_ERR_INPUT, "the gzip data is damaged (%s); get the file again",
                           stream->msg ? stream->msg : zError(result));
        decoder->inside_member = result != Z_STREAM_END;
        if (!decoder->inside_member)
            inflateReset(stream);
    }
    qt_buffer_truncate(&decoder->stored, 0);
    if (ended && decoder->inside_member)
        return QT_FAIL(err, QT_ERR_INPUT, "the gzip data is cut short; get the file again");
    return QT_OK;
}

static void recognise_charset(qt_text_decoder *decoder, bool ended) {
    static const struct {
        const char *mark;
        qt_charset charset;
    } marks[] = {{"\xef\xbb\xbf", QT_UTF8}, {"\xff\xfe", QT_UTF16_LITTLE}, {"\xfe\xff", QT_UTF16_BIG}};
    qt_buffer *plain = &decoder->plain;
    for (size_t i = 0; i < QT_COUNT(marks); i++) {
        if (!ended && may_grow_into(plain, marks[i].mark))
            return;
        if (starts_with(plain, marks[i].mark)) {
            drop_front(plain, strlen(marks[i].mark));
            decoder->charset = marks[i].charset;
            return;
        }
    }
    // Without a mark, UTF-16 shows by the zero half of its first character. A lone Enter cannot wait for
    // more.
    if (plain->size >= 2 && (plain->data[0] == 0) != (plain->data[1] == 0))
        decoder->charset = plain->data[0] ? QT_UTF16_LITTLE : QT_UTF16_BIG;
    else if (plain->size >= 2 || ended || starts_with(plain, "\n"))
        decoder->charset = QT_UTF8;
}

static int32_t unit_at(const qt_text_decoder *decoder, size_t offset) {
    const uint8_t *pair = (const uint8_t *)decoder->plain.data + offset;
    return decoder->charset == QT_UTF16_BIG ? pair[0] << 8 | pair[1] : pair[1] << 8 | pair[0];
}

static qt_status convert_utf16(qt_text_decoder *decoder, bool ended, qt_buffer *text, qt_error *err) {
    enum { HIGH = 0xd800, LOW = 0xdc00, HALF_MASK = 0xfc00 };
    size_t at = 0;
    for (; at + 2 <= decoder->plain.size; at += 2) {
        int32_t point = unit_at(decoder, at);
        bool high = (point & HALF_MASK) == HIGH;
        if (high && at + 4 > decoder->plain.size)
            break;
        if (high ? (unit_at(decoder, at + 2) & HALF_MASK) != LOW : (point & HALF_MASK) == LOW)
            return QT_FAIL(err, QT_ERR_INPUT, "half a surrogate pair in UTF-16; save the file as UTF-8");
        if (high) {
            at += 2;
            point = 0x10000 + ((point - HIGH) << 10) + (unit_at(decoder, at) - LOW);
        }
        uint8_t bytes[4];
        qt_buffer_append(text, bytes, (size_t)utf8proc_encode_char(point, bytes));
    }
    drop_front(&decoder->plain, at);
    if (ended && decoder->plain.size)
        return QT_FAIL(err, QT_ERR_INPUT, "the UTF-16 text ends inside a character; get the file again");
    return QT_OK;
}

qt_status qt_text_decoder_feed(qt_text_decoder *decoder, const void *bytes, size_t size, qt_buffer *text,
                               qt_error *err) {
    bool ended = size == 0;
    qt_buffer_append(&decoder->stored, bytes, size);
    QT_TRY(qt_buffer_check(&decoder->stored, err));
    if (decoder->compression == QT_COMPRESSION_UNKNOWN)
        QT_TRY(recognise_compression(decoder, ended, err));
    if (decoder->compression == QT_GZIP)
        QT_TRY(inflate_stored(decoder, ended, err));
    else if (decoder->compression == QT_UNCOMPRESSED)
        move_all(&decoder->stored, &decoder->plain);
    QT_TRY(qt_buffer_check(&decoder->plain, err));

    if (decoder->charset == QT_CHARSET_UNKNOWN)
        recognise_charset(decoder, ended);
    if (decoder->charset == QT_UTF8)
        move_all(&decoder->plain, text);
    else if (decoder->charset != QT_CHARSET_UNKNOWN)
        QT_TRY(convert_utf16(decoder, ended, text, err));
    return qt_buffer_check(text, err);
}

void qt_text_decoder_release(qt_text_decoder *decoder) {
    if (decoder->inflater)
        inflateEnd(decoder->inflater);
    free(decoder->inflater);
    qt_buffer_release(&decoder->stored);
    qt_buffer_release(&decoder->plain);
    *decoder = (qt_text_decoder){0};
}

size_t qt_valid_text_prefix(const char *text, size_t size) {
    const uint8_t *bytes = (const uint8_t *)text;
    size_t at = 0;
    while (at < size && bytes[at]) {
        int32_t point;
        ptrdiff_t length =
            bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, (ptrdiff_t)(size - at), &point);
        if (length < 0)
            break;
        at += (size_t)length;
    }
    return at;
}
