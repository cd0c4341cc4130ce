// The file is a `file_header`, then for each note a `note_header`, its name and its bytes, all in the
// machine's own byte order. Nothing is ever rewritten, so whatever a kill leaves is sound up to some note.
#include "quantize/spool.h"

#include "base/deflate.h"
#include "base/json.h"
#include "base/lock.h"
#include "base/numbers.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "QTSPOOL1"

enum { NAME_BYTES = 128, SCAN_BYTES = 1 << 16 };

typedef struct file_header {
    char magic[sizeof MAGIC - 1];
    uint64_t fingerprint;
} file_header;

typedef struct note_header {
    uint64_t size, name_size;
    uint32_t crc, name_crc;
} note_header;

// Where a note's bytes lie.
typedef struct place {
    const char *path;
    int descriptor;
    uint64_t offset;
} place;

// The first rank keeps the spool. The others read it, and write only a temporary file.
static bool is_follower(const qt_spool *spool) {
    return qt_comm_rank(spool->options.comm) > 0;
}

static qt_status append(qt_spool *spool, const void *bytes, size_t size, qt_error *err) {
    if (!qt_write_at(spool->descriptor, spool->size, bytes, size))
        return QT_FAIL_ERRNO(err, spool->path, "write");
    spool->size += size;
    return QT_OK;
}

static qt_status read_back(void *user, void *out, size_t size, qt_error *err) {
    const place *at = user;
    return qt_read_at(at->descriptor, at->offset, out, size) ? QT_OK : QT_FAIL_ERRNO(err, at->path, "read");
}

static qt_status enter(qt_spool *spool, const char *name, const note_header *header, place at,
                       qt_error *err) {
    place *kept = NULL;
    QT_TRY(QT_NEW(&spool->notes.arena, kept, 1, err));
    *kept = at;
    qt_source source = qt_source_lazy(read_back, kept, header->size);
    source.has_crc = true;
    source.crc = header->crc;
    return qt_state_dict_attach(&spool->notes, name, source, false, err);
}

// ---- An earlier run's file

// Damage is found now, while doing the work again is still a remedy.
static bool read_sound_note(int descriptor, uint64_t offset, note_header *header, char *name) {
    if (!qt_read_at(descriptor, offset, header, sizeof *header) || header->name_size - 1 >= NAME_BYTES - 1 ||
        !qt_read_at(descriptor, offset + sizeof *header, name, header->name_size) ||
        qt_crc32(0, name, header->name_size) != header->name_crc)
        return false;
    name[header->name_size] = '\0';
    offset += sizeof *header + header->name_size;
    uint32_t crc = 0;
    for (uint64_t done = 0; done < header->size; done += SCAN_BYTES) {
        char piece[SCAN_BYTES];
        size_t size = header->size - done < SCAN_BYTES ? header->size - done : SCAN_BYTES;
        if (!qt_read_at(descriptor, offset + done, piece, size))
            return false;
        crc = qt_crc32(crc, piece, size);
    }
    return crc == header->crc;
}

static qt_status read_earlier_notes(qt_spool *spool, qt_error *err) {
    note_header header;
    char name[NAME_BYTES];
    spool->size = sizeof(file_header);
    while (read_sound_note(spool->earlier, spool->size, &header, name)) {
        uint64_t offset = spool->size + sizeof header + header.name_size;
        QT_TRY(enter(spool, name, &header, (place){spool->path, spool->earlier, offset}, err));
        spool->size = offset + header.size;
    }
    bool is_torn = qt_read_at(spool->earlier, spool->size, name, 1);
    qt_report(spool->options.reporter, is_torn ? QT_LEVEL_NOTICE : QT_LEVEL_INFO, "resuming from %s%s",
              spool->path, is_torn ? ", whose end is cut off or damaged; that part is done anew" : "");
    return QT_OK;
}

static qt_status resume(qt_spool *spool, qt_error *err) {
    const qt_spool_options *options = &spool->options;
    spool->earlier =
        open(spool->path, (is_follower(spool) ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (spool->earlier < 0)
        return qt_path_exists(spool->path) ? QT_FAIL_ERRNO(err, spool->path, "open") : QT_OK;
    if (!is_follower(spool) && qt_lock_try(spool->earlier, AT_FDCWD, spool->path) == QT_LOCK_BUSY)
        return QT_FAIL(err, QT_ERR_IO, "%s: is in use by another run; wait for it, or name another output",
                       spool->path);
    file_header header;
    if (!qt_read_at(spool->earlier, 0, &header, sizeof header) ||
        memcmp(header.magic, MAGIC, sizeof header.magic) != 0 || header.fingerprint != options->fingerprint) {
        qt_report(options->reporter, QT_LEVEL_NOTICE,
                  "%s: is of a run with another model, data or flags; starting anew", spool->path);
        return QT_OK;
    }
    QT_TRY(read_earlier_notes(spool, err));
    if (is_follower(spool))
        return QT_OK;
    spool->descriptor = spool->earlier;
    spool->is_kept = true;
    return ftruncate(spool->descriptor, (off_t)spool->size) == 0 ? QT_OK
                                                                 : QT_FAIL_ERRNO(err, spool->path, "write");
}

// ---- The file's life

static qt_status start_anew(qt_spool *spool, qt_error *err) {
    const char *folder = qt_path_folder(&spool->notes.arena, spool->path);
    if (!folder)
        return QT_FAIL_MEMORY(err);
    QT_TRY(qt_temporary_make(&spool->temporary, QT_TEMPORARY_FILE, folder, spool->path, err));
    // It is its owner's alone, where the file system has permissions.
    fchmod(spool->temporary.descriptor, S_IRUSR | S_IWUSR);
    spool->descriptor = open(spool->temporary.path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (spool->descriptor < 0)
        return QT_FAIL_ERRNO(err, spool->path, "create");
    file_header header = {.fingerprint = spool->options.fingerprint};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    spool->size = 0;
    return append(spool, &header, sizeof header, err);
}

const char *qt_spool_path(qt_arena *arena, const char *output) {
    size_t length = strlen(output);
    while (length > 1 && output[length - 1] == '/')
        length--;
    return qt_arena_format(arena, "%.*s" QT_SPOOL_ENDING, (int)length, output);
}

qt_status qt_spool_open(qt_spool *spool, const char *output, const qt_spool_options *options, qt_error *err) {
    *spool = (qt_spool){
        .options = *options, .keep_at = qt_seconds() + options->keep_after, .earlier = -1, .descriptor = -1};
    spool->path = qt_spool_path(&spool->notes.arena, output);
    spool->stage_path = spool->path ? qt_arena_format(&spool->notes.arena, "%s.stage", spool->path) : NULL;
    if (!spool->stage_path)
        return QT_FAIL_MEMORY(err);
    QT_TRY(resume(spool, err));
    return spool->is_kept ? QT_OK : start_anew(spool, err);
}

void qt_spool_release(qt_spool *spool) {
    if (spool->path && spool->descriptor >= 0)
        close(spool->descriptor);
    if (spool->path && spool->earlier >= 0 && spool->earlier != spool->descriptor)
        close(spool->earlier);
    qt_temporary_release(&spool->temporary);
    qt_state_dict_release(&spool->notes);
    *spool = (qt_spool){0};
}

bool qt_spool_keep(qt_spool *spool) {
    if (spool->is_kept || is_follower(spool))
        return true;
    spool->keep_at = INFINITY;
    spool->is_kept = qt_temporary_rename(&spool->temporary, spool->path);
    if (spool->is_kept)
        qt_lock_try(spool->descriptor, AT_FDCWD, spool->path);
    else
        qt_report(spool->options.reporter, QT_LEVEL_NOTICE,
                  "%s: cannot be created (%s), so no later run can go on from this one", spool->path,
                  strerror(errno));
    return spool->is_kept;
}

bool qt_spool_keep_if_due(qt_spool *spool) {
    if (qt_seconds() >= spool->keep_at)
        qt_spool_keep(spool);
    return spool->is_kept;
}

void qt_spool_remove(const qt_spool *spool) {
    unlink(spool->stage_path);
    if (spool->is_kept || spool->earlier >= 0)
        unlink(spool->path);
}

// ---- Notes

qt_status qt_spool_put(qt_spool *spool, const char *name, const void *bytes, size_t size, qt_error *err) {
    note_header header = {size, strlen(name), qt_crc32(0, bytes, size), qt_crc32(0, name, strlen(name))};
    char opening[sizeof header + NAME_BYTES];
    memcpy(opening, &header, sizeof header);
    snprintf(opening + sizeof header, NAME_BYTES, "%s", name);
    QT_TRY(append(spool, opening, sizeof header + strlen(opening + sizeof header), err));
    place at = {spool->path, spool->descriptor, spool->size};
    QT_TRY(append(spool, bytes, size, err));
    qt_spool_keep_if_due(spool);
    QT_TRY(enter(spool, name, &header, at, err));
    return QT_PUSH(&spool->notes.arena, &spool->put, qt_spool_find(spool, name), err);
}

static qt_status pass_note(qt_spool *spool, int from, size_t index, qt_error *err) {
    qt_communicator *comm = spool->options.comm;
    struct {
        char name[NAME_BYTES];
        size_t size;
    } head = {0};
    QT_AUTO(qt_bytes) bytes = {0};
    if (from == comm->rank) {
        QT_TRY(qt_attachment_open(spool->put.items[index], &bytes, err));
        snprintf(head.name, sizeof head.name, "%s", spool->put.items[index]->name);
        head.size = bytes.size;
    }
    qt_comm_broadcast_from(comm, from, &head, sizeof head);
    if (from != comm->rank)
        QT_TRY(qt_bytes_allocate(&bytes, head.size, err));
    qt_comm_broadcast_from(comm, from, bytes.owned, head.size);
    return from == comm->rank ? QT_OK : qt_spool_put(spool, head.name, bytes.data, bytes.size, err);
}

qt_status qt_spool_share(qt_spool *spool, size_t mark, qt_error *err) {
    size_t own = qt_spool_mark(spool) - mark;
    for (int from = 0; spool && spool->options.comm && from < spool->options.comm->size; from++) {
        size_t count = own;
        qt_comm_broadcast_from(spool->options.comm, from, &count, sizeof count);
        for (size_t i = 0; i < count; i++)
            QT_TRY(pass_note(spool, from, mark + i, err));
    }
    return QT_OK;
}

const qt_attachment *qt_spool_find(const qt_spool *spool, const char *name) {
    return spool ? qt_state_dict_attachment(&spool->notes, name) : NULL;
}

qt_status qt_spool_exchange(qt_spool *spool, const char *name, void *bytes, size_t size, qt_error *err) {
    const qt_attachment *note = qt_spool_find(spool, name);
    if (note)
        return qt_attachment_read(note, bytes, size, err);
    return spool ? qt_spool_put(spool, name, bytes, size, err) : QT_OK;
}

// ---- Tensors: a note for each part, one of facts, and last the encoding, which says that all are there

enum { FACTS = QT_MAX_PARTS, ENCODING };

typedef struct tensor_facts {
    qt_tensor_loss loss;
    int64_t dtype;
} tensor_facts;

typedef struct note_name {
    char text[NAME_BYTES];
} note_name;

static note_name name_of(const char *key, int piece) {
    note_name name;
    snprintf(name.text, sizeof name.text, QT_SPOOL_PASSING "%s/%d", key, piece);
    return name;
}

qt_status qt_spool_put_tensor(qt_spool *spool, const char *key, const qt_tensor *tensor,
                              const qt_tensor_loss *loss, qt_error *err) {
    int count = qt_encoding_layout(&tensor->encoding, &tensor->shape, tensor->dtype).count;
    for (int part = 0; part < count; part++) {
        QT_AUTO(qt_bytes) bytes = {0};
        QT_TRY(qt_tensor_open_part(tensor, part, &bytes, err));
        QT_TRY(qt_spool_put(spool, name_of(key, part).text, bytes.data, bytes.size, err));
    }
    tensor_facts facts = {*loss, tensor->dtype};
    QT_TRY(qt_spool_put(spool, name_of(key, FACTS).text, &facts, sizeof facts, err));
    json_auto_t *encoding = qt_encoding_to_json(&tensor->encoding);
    if (!encoding)
        return QT_FAIL_MEMORY(err);
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY(qt_json_format(encoding, &text, err));
    return qt_spool_put(spool, name_of(key, ENCODING).text, text.data, text.size, err);
}

static qt_status read_encoding(const qt_attachment *note, qt_encoding *encoding, qt_error *err) {
    QT_AUTO(qt_bytes) text = {0};
    json_auto_t *object = NULL;
    QT_TRY(qt_attachment_open(note, &text, err));
    QT_TRY(qt_json_parse(text.data, text.size, &object, err));
    return qt_encoding_from_json(object, encoding, err);
}

static qt_status fail_to_fit(const qt_spool *spool, const qt_tensor *tensor, qt_error *err) {
    return QT_FAIL(err, QT_ERR_INPUT, "%s: %s: does not fit the model; remove the file, and run again",
                   spool->path, tensor->name);
}

qt_status qt_spool_recall_tensor(qt_spool *spool, const char *key, qt_tensor *tensor, qt_tensor_loss *loss,
                                 bool *found, qt_error *err) {
    const qt_attachment *last = qt_spool_find(spool, name_of(key, ENCODING).text);
    const qt_attachment *note = qt_spool_find(spool, name_of(key, FACTS).text);
    *found = last && note;
    if (!*found)
        return QT_OK;
    qt_encoding encoding;
    tensor_facts facts;
    QT_TRY_AT(read_encoding(last, &encoding, err), err, "%s", spool->path);
    QT_TRY_AT(qt_attachment_read(note, &facts, sizeof facts, err), err, "%s", spool->path);
    if (facts.dtype < 0 || facts.dtype >= QT_DTYPE_COUNT)
        return fail_to_fit(spool, tensor, err);
    qt_tensor stored = *tensor;
    if (qt_is_dense(&encoding))
        stored.dtype = (qt_dtype)facts.dtype;
    QT_TRY_AT(qt_tensor_set_parts(&stored, &encoding, NULL, err), err, "%s", spool->path);
    for (int part = 0; part < qt_encoding_layout(&encoding, &stored.shape, stored.dtype).count; part++) {
        note = qt_spool_find(spool, name_of(key, part).text);
        if (!note || note->source.size != stored.parts[part].size)
            return fail_to_fit(spool, tensor, err);
        stored.parts[part] = note->source;
    }
    stored.origin = NULL;
    *tensor = stored;
    *loss = facts.loss;
    return QT_OK;
}
