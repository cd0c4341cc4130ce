#include "tasks/parallel/corpus.h"

#include "tasks/batch.h"
#include "tasks/plain/texts.h"
#include "text/dictionary.h"

#include <inttypes.h>
#include <string.h>

typedef struct reading {
    const qt_task *task;
    qt_examples *examples;
    qt_sentence_sink sinks[QT_SIDES];
    bool keeps_references;
    int64_t filled_lines[QT_SIDES]; // up to the last one that is not blank
} reading;

qt_status qt_add_sentence(qt_sentence_sink sink, qt_ids *ids, qt_error *err) {
    if (sink.cut_at && ids->count > (size_t)sink.cut_at) {
        ids->count = (size_t)sink.cut_at;
        ids->items[ids->count - 1] = sink.end;
    }
    QT_TRY(qt_pack_ids(&sink.side->ids, ids->items, ids->count, err));
    return qt_end_example(sink.side, sink.side->ids.count, err);
}

qt_sentence_sink qt_sink_for(qt_split *split, const qt_model *model, qt_side side) {
    const qt_task *task = split->task;
    qt_sentence_sink sink = {&split->examples.sides[side], split->examples.sentence_end,
                             .framed = task->convention->pretrained};
    if (side == QT_SOURCE && task->options.truncate_source)
        sink.cut_at = sink.framed ? task->context : model->encoder.max_positions;
    return sink;
}

qt_line_encoder qt_side_encoder(const qt_task *task, qt_side side, const char *path) {
    qt_line_encoder encoder = qt_line_encoder_for(&task->codec, side, path, task->reporter);
    encoder.prefix = side == QT_SOURCE ? task->model_task.prefix : NULL;
    return encoder;
}

static qt_status encode_sentence(qt_sentence_sink sink, qt_line_encoder *encoder, qt_text text, qt_ids *ids,
                                 qt_error *err) {
    QT_AUTO(qt_ids) bare = {0};
    QT_TRY(qt_encode_line(encoder, text, sink.framed ? &bare : ids, err));
    if (sink.framed)
        QT_TRY(qt_codec_frame(encoder->codec, (qt_id_run){bare.items, bare.count}, ids, err));
    return sink.framed && ids->count ? QT_OK : qt_ids_push(ids, sink.end, err);
}

qt_status qt_add_text(qt_sentence_sink sink, qt_line_encoder *encoder, qt_text text, qt_error *err) {
    QT_AUTO(qt_ids) ids = {0};
    QT_TRY(encode_sentence(sink, encoder, text, &ids, err));
    return qt_add_sentence(sink, &ids, err);
}

static qt_status read_text(reading *r, qt_sentence_sink sink, qt_side side, const char *path, qt_error *err) {
    const qt_task *task = r->task;
    QT_AUTO(qt_line_encoder) encoder = qt_side_encoder(task, side, path);
    QT_AUTO(qt_text_reader) reader = {0};
    QT_TRY(qt_open_lines(&reader, path, task->dataset.encoding, task->reporter, err));
    for (qt_text line; qt_next_text(&reader, &line, err);) {
        if (side == QT_TARGET && r->keeps_references)
            qt_buffer_append(&r->examples->reference_text, line.data, line.size + 1);
        QT_TRY(qt_add_text(sink, &encoder, line, err));
        if (qt_text_trim(line).size)
            r->filled_lines[side] = sink.side->count;
    }
    QT_TRY(reader.status);
    sink.side->unknown_words += encoder.unknown_words;
    if (side == QT_TARGET)
        r->examples->reference_form = qt_preparer_form(&encoder.preparer);
    return qt_buffer_check(&r->examples->reference_text, err);
}

static qt_status read_side(reading *r, qt_side side, const char *path, qt_error *err) {
    const qt_task *task = r->task;
    qt_example_side *lines = &r->examples->sides[side];
    const qt_example_side before = *lines;
    qt_sentence_sink sink = r->sinks[side];
    if (task->dataset.binary)
        QT_TRY(qt_read_data_bin(sink, path, task->kind->parallel, qt_codec_words(&task->codec, side),
                                task->reporter, err));
    else
        QT_TRY(read_text(r, sink, side, path, err));
    int64_t count = lines->count - before.count;
    if (!count)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: holds no sentences; check the file", path);
    int64_t words = lines->ids.count - before.ids.count - count;
    int64_t unknown = lines->unknown_words - before.unknown_words;
    bool mostly_unknown = unknown > words / 2;
    qt_report(task->reporter, mostly_unknown ? QT_LEVEL_WARNING : QT_LEVEL_DETAIL,
              "%s: %" PRId64 " sentences, %" PRId64 " words, %" PRId64 " of them unknown%s", path, count,
              words, unknown,
              mostly_unknown ? "; check the language, and that the text is tokenized as the vocabulary is"
                             : "");
    return QT_OK;
}

// Editors leave blank lines at the end of a file. Those beyond the other side's end pair with nothing.
static void drop_surplus_blank_lines(const reading *r, const qt_shard *shard, qt_side side, int64_t count) {
    qt_example_side *longer = &r->examples->sides[side];
    int64_t surplus = longer->count - count;
    if (surplus <= 0)
        return;
    int64_t kept_ids = qt_example_range(longer, count).start;
    if (r->sinks[side].framed ? r->filled_lines[side] > count : longer->ids.count - kept_ids != surplus)
        return;
    qt_report(r->task->reporter, QT_LEVEL_NOTICE,
              "%s: the blank lines after line %" PRId64 " are left out, since the other side ends there",
              shard->files->paths[side], count - shard->first_line);
    qt_packed_ids_truncate(&longer->ids, kept_ids);
    qt_buffer_truncate(&longer->ends, (size_t)count * sizeof(int64_t));
    longer->count = count;
    qt_buffer *references = &r->examples->reference_text;
    for (; side == QT_TARGET && surplus > 0 && references->size; surplus--) {
        const char *end = memrchr(references->data, '\0', references->size - 1);
        qt_buffer_truncate(references, end ? (size_t)(end + 1 - references->data) : 0);
    }
}

static qt_status read_shard(reading *r, const char *name, qt_error *err) {
    qt_examples *examples = r->examples;
    const qt_example_side *source = &examples->sides[QT_SOURCE];
    const qt_example_side *target = &examples->sides[QT_TARGET];
    qt_shard shard = {.first_line = target->count};
    QT_TRY(qt_dataset_find_split(&r->task->dataset, name, &shard.files, err));
    QT_TRY(QT_PUSH(&examples->arena, &examples->shards, shard, err));
    const char *const *paths = shard.files->paths;
    if (!r->task->kind->parallel)
        return read_side(r, QT_TARGET, paths[QT_TARGET], err);
    QT_TRY(read_side(r, QT_SOURCE, paths[QT_SOURCE], err));
    QT_TRY(read_side(r, QT_TARGET, paths[QT_TARGET], err));
    drop_surplus_blank_lines(r, &shard, QT_SOURCE, target->count);
    drop_surplus_blank_lines(r, &shard, QT_TARGET, source->count);
    if (source->count != target->count)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: has %" PRId64 " lines, but %s has %" PRId64 "; each line needs its translation "
                       "on the same line of the other file",
                       paths[QT_SOURCE], source->count - shard.first_line, paths[QT_TARGET],
                       target->count - shard.first_line);
    return QT_OK;
}

// NAME1, NAME2 and so on, after the further copies of NAME that --upsample-primary asks for.
static qt_status read_other_shards(reading *r, const char *name, qt_error *err) {
    const qt_task *task = r->task;
    if (!qt_dataset_shard(&task->dataset, name, 1))
        return QT_OK;
    for (int64_t copies = 1; task->kind->parallel && copies < task->options.upsample_primary; copies++)
        QT_TRY(read_shard(r, name, err));
    for (int i = 1; qt_dataset_shard(&task->dataset, name, i); i++)
        QT_TRY(read_shard(r, qt_dataset_shard(&task->dataset, name, i)->name, err));
    return QT_OK;
}

qt_status qt_index_references(qt_examples *examples, qt_error *err) {
    if (!examples->reference_text.size)
        return QT_OK;
    QT_TRY(QT_NEW(&examples->arena, examples->references, qt_example_count(examples), err));
    const char *line = examples->reference_text.data;
    for (int64_t i = 0; i < qt_example_count(examples); i++, line += strlen(line) + 1)
        examples->references[i] = line;
    return QT_OK;
}

qt_status qt_read_corpus(qt_split *split, const qt_model *model, const char *name, qt_error *err) {
    const qt_task *task = split->task;
    qt_examples *examples = &split->examples;
    reading r = {task, examples, .keeps_references = task->kind->parallel && !split->for_training};
    examples->reference_form = QT_TEXT_SEGMENTED; // as a data-bin is
    QT_TRY(qt_codec_sentence_end(&task->codec, &examples->sentence_end, err));
    examples->sentence_start = examples->sentence_end;
    for (qt_side side = QT_SOURCE; side < QT_SIDES; side++)
        r.sinks[side] = qt_sink_for(split, model, side);
    QT_TRY(read_shard(&r, name, err));
    if (split->for_training || (split->for_validation && task->options.joins_valid_shards))
        QT_TRY(read_other_shards(&r, name, err));
    return qt_index_references(examples, err);
}

const qt_reader qt_pair_reader = {qt_read_corpus, &qt_sorted_batching, .flags = QT_USES_PAIRS};

void qt_corpus_locate(const qt_split *split, qt_side side, int64_t sample, qt_buffer *place) {
    const qt_examples *examples = &split->examples;
    if (examples->table_lines) {
        qt_buffer_format(place, "%s: line %" PRId64, examples->path, examples->table_lines[sample]);
        return;
    }
    int64_t line = sample;
    if (examples->line_ends.size) {
        int64_t start = qt_example_range(&examples->sides[side], sample).start;
        for (line = 0; qt_positions(&examples->line_ends)[line] <= start;)
            line++;
    }
    const qt_shard *shard = &examples->shards.items[examples->shards.count - 1];
    while (shard->first_line > line)
        shard--;
    qt_buffer_format(place, "%s: %s %" PRId64, shard->files->paths[side],
                     split->task->dataset.binary ? "sentence" : "line", line - shard->first_line + 1);
}

qt_status qt_corpus_reference(const qt_split *split, int64_t sample, qt_buffer *text, qt_error *err) {
    const qt_example_side *target = &split->examples.sides[QT_TARGET];
    if (split->examples.references) {
        qt_buffer_append_text(text, split->examples.references[sample]);
        return QT_OK;
    }
    qt_range range = qt_example_range(target, sample);
    QT_AUTO(qt_ids) ids = {0};
    QT_TRY(qt_ids_reserve(&ids, (size_t)range.length, err));
    qt_unpack_ids(&target->ids, range, &ids);
    qt_dictionary_spell(&split->task->codec.target, ids.items, ids.count, QT_UNKNOWN_IN_REFERENCE, text);
    return QT_OK;
}
