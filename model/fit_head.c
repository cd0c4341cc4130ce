// A pretrained body under a new head: a fresh model whose donor is the old one.
#include "base/json.h"
#include "families/embedder.h"
#include "model/binder.h"

#include <stdio.h>
#include <string.h>

static const char *const purposes[QT_HEAD_NONE] = {[QT_HEAD_NEXT_TOKEN] = "language modeling",
                                                   [QT_HEAD_MASKED_TOKEN] = "masked words",
                                                   [QT_HEAD_CLASSES] = "classification",
                                                   [QT_HEAD_NUMBER] = "regression",
                                                   [QT_HEAD_SPAN] = "SQuAD",
                                                   [QT_HEAD_LABELS] = "classification",
                                                   [QT_HEAD_TAGS] = "token classification",
                                                   [QT_HEAD_EMBEDDING] = "embeddings"};

static qt_status name_labels(json_t *architecture, const json_t *labels, qt_error *err) {
    json_auto_t *names = json_object();
    json_auto_t *ids = json_object();
    for (size_t i = 0; i < (labels ? json_array_size(labels) : 1); i++) {
        const char *name = labels ? json_string_value(json_array_get(labels, i)) : "LABEL_0";
        char id[24];
        snprintf(id, sizeof id, "%zu", i);
        QT_TRY(qt_json_set(names, id, json_string(name), err));
        QT_TRY(qt_json_set(ids, name, json_integer((json_int_t)i), err));
    }
    QT_TRY(qt_json_set(architecture, "id2label", json_incref(names), err));
    return qt_json_set(architecture, "label2id", json_incref(ids), err);
}

static qt_status describe_head(json_t *architecture, const qt_family *family, const char *class_ending,
                               qt_head_request head, qt_error *err) {
    static const char *const outdated[] = {"id2label",    "label2id",     "num_labels",
                                           "_num_labels", "problem_type", "finetuning_task"};
    for (size_t i = 0; i < QT_COUNT(outdated); i++)
        json_object_del(architecture, outdated[i]);
    QT_TRY(
        qt_json_set(architecture, "architectures", json_pack("[s+]", family->class_stem, class_ending), err));
    if (!qt_head_has_classes(head.kind) && head.kind != QT_HEAD_NUMBER)
        return QT_OK;
    QT_TRY(name_labels(architecture, head.labels, err));
    return head.kind == QT_HEAD_TAGS
               ? QT_OK
               : qt_json_set(architecture, "problem_type", json_string(qt_problem_type(head.kind)), err);
}

static bool head_fits(const qt_model *model, qt_head_request head) {
    if (model->head_kind != head.kind || (head.ends_follow_starts && !qt_model_ends_follow_starts(model)))
        return false;
    const json_t *labels = head.labels;
    const json_t *names = json_object_get(model->dict->architecture, "id2label");
    bool same = !labels || qt_model_classes(model) == (int64_t)json_array_size(labels);
    for (size_t i = 0; same && i < json_array_size(labels); i++) {
        char id[24];
        snprintf(id, sizeof id, "%zu", i);
        same = json_equal(json_object_get(names, id), json_array_get(labels, i));
    }
    return same;
}

// A model that does not bind has none: the fresh model then says what is wrong with the body.
static qt_status find_head(const qt_state_dict *dict, qt_head_request head, bool *has_head, qt_error *err) {
    QT_AUTO(qt_backend) backend = {.kernels = qt_kernels_available(0), .threads = 1};
    QT_AUTO(qt_model) model = {0};
    qt_status status = qt_model_bind(&model, dict, &backend, err);
    *has_head = status == QT_OK && head_fits(&model, head);
    return status == QT_ERR_MEMORY ? status : QT_OK;
}

static void list_left_out(const qt_state_dict *fitted, const qt_state_dict *pretrained,
                          const qt_family *family, qt_buffer *names) {
    for (size_t i = 0; i < pretrained->tensors.count; i++) {
        const char *name = pretrained->tensors.items[i]->name;
        QT_AUTO(qt_buffer) prefixed = {0};
        qt_buffer_format(&prefixed, "%s%s", family->body.prefix, name);
        if (!qt_state_dict_find(fitted, name) && !qt_state_dict_find(fitted, qt_buffer_text(&prefixed)))
            qt_buffer_format(names, "%s%s", names->size ? ", " : "", name);
    }
}

// Leaving out a tensor of the body would change what it computes.
static qt_status check_body_is_whole(const qt_state_dict *fitted, const qt_state_dict *pretrained,
                                     const qt_family *family, qt_error *err) {
    const char *prefix = family->body.prefix;
    bool bare = qt_state_dict_find(pretrained, qt_tokens_name(&family->body)) != NULL;
    for (size_t i = 0; i < pretrained->tensors.count; i++) {
        const char *name = pretrained->tensors.items[i]->name;
        QT_AUTO(qt_buffer) whole = {0};
        qt_buffer_format(&whole, "%s%s", bare ? prefix : "", name);
        bool in_body = strncmp(qt_buffer_text(&whole), prefix, strlen(prefix)) == 0 &&
                       strcmp(name, "lm_head.weight") != 0;
        if (in_body && !qt_state_dict_find(fitted, qt_buffer_text(&whole)) && !qt_is_spare(family, name))
            return qt_fail_unplaced_tensor(name, err);
    }
    return QT_OK;
}

static qt_status find_class_ending(const qt_family *family, qt_head_request wanted, const char **ending,
                                   qt_error *err) {
    qt_head_kind kind =
        wanted.kind == QT_HEAD_NUMBER || wanted.kind == QT_HEAD_LABELS ? QT_HEAD_CLASSES : wanted.kind;
    *ending = "Model";
    if (kind == QT_HEAD_EMBEDDING && family->class_stem && !family->encoder.layers)
        return QT_OK;
    bool has_kind = false;
    for (const qt_head_form *head = family->heads; head && head->class_ending; head++) {
        has_kind |= head->kind == kind;
        *ending = head->class_ending;
        if (head->kind == kind && head->ends_follow_starts == wanted.ends_follow_starts)
            return QT_OK;
    }
    if (!has_kind)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "qtool has no head for %s in the %s family; choose another --task, or another model",
                       purposes[wanted.kind], family->name);
    return QT_FAIL(err, QT_ERR_USAGE,
                   "--full-squad-head is XLNet's, and this is of the %s family; leave it out", family->name);
}

static qt_status fit(qt_state_dict *fitted, const qt_state_dict *pretrained, qt_head_request head,
                     uint64_t seed, const qt_reporter *reporter, qt_error *err) {
    const qt_family *family = NULL;
    QT_TRY(qt_family_of(pretrained, &family, err));
    const char *class_ending = NULL;
    QT_TRY(find_class_ending(family, head, &class_ending, err));
    QT_TRY(qt_state_dict_copy_description(fitted, pretrained, err));
    qt_state_dict_detach(fitted, QT_TRAINING_PREFIX);
    QT_TRY(qt_embedder_detach(fitted, err));
    QT_TRY(describe_head(fitted->architecture, family, class_ending, head, err));
    QT_AUTO(qt_buffer) made = {0};
    QT_AUTO(qt_model) model = {0};
    qt_binder binder = {
        .dict = fitted, .fresh = fitted, .donor = pretrained, .made_names = &made, .seed = seed};
    QT_TRY(qt_binder_run(&binder, &model, err));
    QT_TRY(check_body_is_whole(fitted, pretrained, family, err));
    if (head.kind == QT_HEAD_EMBEDDING)
        QT_TRY(qt_embedder_attach(fitted, model.body.causal ? QT_MODE_LAST : QT_MODE_MEAN, model.body.width,
                                  err));
    QT_AUTO(qt_buffer) left_out = {0};
    list_left_out(fitted, pretrained, family, &left_out);
    qt_report(reporter, QT_LEVEL_NOTICE, "%s becomes a %s; new: %.600s; left out: %.600s",
              qt_dict_path(pretrained), qt_recorded_class(fitted->architecture),
              made.size ? qt_buffer_text(&made) : "nothing",
              left_out.size ? qt_buffer_text(&left_out) : "nothing");
    return QT_OK;
}

qt_status qt_model_fit_head(qt_state_dict *fitted, const qt_state_dict *pretrained, qt_head_request head,
                            uint64_t seed, const qt_reporter *reporter, qt_error *err) {
    bool has_head = false;
    QT_TRY(find_head(pretrained, head, &has_head, err));
    if (has_head)
        QT_TRY(qt_state_dict_derive(fitted, pretrained, err));
    else
        QT_TRY_AT(fit(fitted, pretrained, head, seed, reporter, err), err, "%s", qt_dict_path(pretrained));
    fitted->path = pretrained->path;
    return QT_OK;
}
