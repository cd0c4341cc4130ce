// qtool's C API: run the command's verbs, read and write checkpoints, and run models from their codes.
//
// A function that can fail takes a report, which may be NULL, and returns QTOOL_OK or what went wrong.
// Options are a JSON object as text, or NULL for none; docs/python.md lists them. All text is UTF-8. The same
// page says what a call shares with the rest of the process.
#ifndef QTOOL_H
#define QTOOL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum qtool_status {
    QTOOL_OK = 0,
    QTOOL_USAGE = 1,       // options or arguments that make no sense
    QTOOL_INPUT = 2,       // a file's content is wrong or damaged
    QTOOL_UNSUPPORTED = 3, // valid, but beyond what qtool does
    QTOOL_IO = 4,
    QTOOL_MEMORY = 5,
    QTOOL_NUMERIC = 6, // NaN, infinity or overflow
    QTOOL_INTERRUPTED = 7,
    QTOOL_COLLAPSED = 8, // the quantized model no longer gives its original's answers, and was not written
    // With these two, qtool_run went on to the end, and its records say more.
    QTOOL_SOME_FAILED = 9,   // one input at least
    QTOOL_CHECK_SAID_NO = 10 // as the command's exit status 3: two checkpoints differ, for example
} qtool_status;

// Start from `qtool_report report = {0};`. The callbacks are optional, and run on the calling thread.
typedef struct qtool_report {
    void (*on_notice)(void *user,
                      const char *text); // something was done differently than asked, or is doubtful
    int (*should_stop)(void *user);      // polled during long work
    void *user;
    char message[2048]; // after a failure: the file, the place, the cause and the remedy
} qtool_report;

const char *qtool_version(void);
// For the JSON texts that functions hand back.
void qtool_free(char *text);

// ---- Following long calls

// All fields are optional. The callbacks run one at a time, on any of the threads that work for the call.
typedef struct qtool_watcher {
    // `unit` is a plural noun, and a `total` of 0 is unknown. It comes when a task ends, after that, and
    // otherwise at most 20 times a second.
    void (*on_progress)(void *user, const char *task, int64_t done, int64_t total, const char *unit);
    void (*on_status)(void *user, const char *line);   // what is going on, such as a training run's loss
    void (*on_record)(void *user, const char *record); // each object of qtool_run, as soon as it is known
    void (*on_failure)(void *user, qtool_status status, const char *message); // of one input; the rest go on
    void *user;
    const volatile int *stop; // any thread or signal handler sets it, and the call gives QTOOL_INTERRUPTED
} qtool_watcher;

// For the calls that this thread makes from now on; NULL ends that. The struct is copied.
void qtool_watch(const qtool_watcher *watcher);

// ---- The verbs

// As `qtool VERB OPERANDS... -o OUTPUT --json`, for inspect, diff, convert, quantize, collect, imatrix, eval
// and train. `output` and `records` may be NULL. `*records` is a JSON array of the objects that the command
// prints. After a failure it has those that came before it, or is NULL, so free it whatever the status.
qtool_status qtool_run(const char *verb, const char *const *operands, size_t count, const char *output,
                       const char *options, char **records, qtool_report *report);

// The Python in which `collect` and `quantize` run a model that only transformers knows, for the whole
// process. Without this call it is python3, and $QTOOL_PYTHON comes before either. `folder` is added to its
// path, to find the module, or is NULL.
qtool_status qtool_choose_python(const char *interpreter, const char *folder, qtool_report *report);

// ---- Checkpoints. One thread at a time may use a handle.

typedef struct qtool_checkpoint qtool_checkpoint;

// The strings live until the checkpoint is changed or closed.
typedef struct qtool_tensor {
    const char *name;
    const char *dtype;    // of its decoded values, as safetensors spells it: "F32", "BF16", "I64"
    const char *encoding; // how it is stored: "dense", "int", "pq", "trellis" or "ggml"
    const char *tied_to;  // the earlier tensor whose values it shares; or NULL
    const int64_t *shape;
    int rank;
    size_t bytes; // once decoded
} qtool_tensor;

// A file or a model folder of any format that qtool reads. Tensors are read only when they are asked for.
qtool_status qtool_open(const char *path, const char *options, qtool_checkpoint **checkpoint,
                        qtool_report *report);
qtool_status qtool_create(qtool_checkpoint **checkpoint, qtool_report *report);
void qtool_close(qtool_checkpoint *checkpoint);

size_t qtool_count(const qtool_checkpoint *checkpoint);
qtool_status qtool_describe(const qtool_checkpoint *checkpoint, size_t index, qtool_tensor *tensor,
                            qtool_report *report);
// Decoded, in its own dtype or as floats. `bytes` and `count` must be exactly the tensor's.
qtool_status qtool_read(const qtool_checkpoint *checkpoint, const char *name, void *values, size_t bytes,
                        qtool_report *report);
qtool_status qtool_read_floats(const qtool_checkpoint *checkpoint, const char *name, float *values,
                               size_t count, qtool_report *report);

// Adds a dense tensor, or replaces the one of that name and shape. The values are not copied: they must stay
// until the checkpoint is closed. With NULL for them, the tensor serves only qtool_plan.
qtool_status qtool_put(qtool_checkpoint *checkpoint, const char *name, const char *dtype,
                       const int64_t *shape, int rank, const void *values, qtool_report *report);
qtool_status qtool_tie(qtool_checkpoint *checkpoint, const char *name, const char *target,
                       qtool_report *report);
// Gives `checkpoint` all that makes `source` a runnable model besides its tensors: architecture,
// vocabularies, a folder's other files, and history. An optimizer's state is left out. `source` may then be
// closed.
qtool_status qtool_copy_description(qtool_checkpoint *checkpoint, const qtool_checkpoint *source,
                                    qtool_report *report);
// Atomically, in the format that the name's ending or the option "to" gives.
qtool_status qtool_write(const qtool_checkpoint *checkpoint, const char *path, const char *options,
                         qtool_report *report);

// ---- Quantizing

// qtool_run for one model, with its one record as `summary`, which may be NULL.
qtool_status qtool_quantize(const char *input, const char *output, const char *options, char **summary,
                            qtool_report *report);
// What a recipe would do to each tensor, as a JSON array. No value is read.
qtool_status qtool_plan(const qtool_checkpoint *checkpoint, const char *options, char **plan,
                        qtool_report *report);

// A `pq` tensor's element i is codebook[indices[i]], so its codebook can be tuned while its codes stay.
// `count` is that of the codebook's values, and 0 for any other encoding. `indices` has room for each
// element, or is NULL.
qtool_status qtool_read_codes(const qtool_checkpoint *checkpoint, const char *name, size_t *count,
                              int64_t *indices, qtool_report *report);
qtool_status qtool_put_codebook(qtool_checkpoint *checkpoint, const char *name, const float *values,
                                size_t count, qtool_report *report);

// ---- Single matrices, for a program that runs the rest of a model. Any number of threads may use one.

typedef struct qtool_matrix qtool_matrix;

// The caller's own threads, which then do the work in place of qtool's. Pass OpenMP's GOMP_parallel, or a
// function like it: it runs body(argument) once on each of its threads, and returns when all have.
typedef void qtool_pool(void (*body)(void *), void *argument, unsigned threads, unsigned flags);

// W [rows, columns] in its codes, from a tensor of that shape, or of [columns, rows] if `transposed`. It
// needs the checkpoint no longer. Inputs may be rounded to `activation_bits`, 8 or 16. `pool` may be NULL.
// QTOOL_UNSUPPORTED says that the tensor can only be decoded.
qtool_status qtool_load_matrix(const qtool_checkpoint *checkpoint, const char *name, int transposed,
                               int activation_bits, qtool_pool *pool, qtool_matrix **matrix,
                               qtool_report *report);
void qtool_close_matrix(qtool_matrix *matrix);
size_t qtool_matrix_bytes(const qtool_matrix *matrix); // in memory

// These two are made for many short calls, so they take no report. `threads` is at least 1.
// y[count, rows] = x[count, columns] W^T + bias[rows], where `bias` may be NULL.
qtool_status qtool_multiply(const qtool_matrix *matrix, const float *x, int64_t count, const float *bias,
                            float *y, int threads);
// rows[count, columns] = W[ids]. QTOOL_INPUT says that an id is no row.
qtool_status qtool_look_up(const qtool_matrix *matrix, const int64_t *ids, int64_t count, float *rows,
                           int threads);

// ---- Models. Any number of threads may use one at once; they share its weights.

typedef struct qtool_model qtool_model;

qtool_status qtool_load_model(const char *path, const char *options, qtool_model **model,
                              qtool_report *report);
void qtool_close_model(qtool_model *model);

// `answers` is a JSON array, with an object for each prompt.
qtool_status qtool_generate(qtool_model *model, const char *const *prompts, size_t count, const char *options,
                            char **answers, qtool_report *report);
// `rows` is a JSON array of objects, with the columns that the model was trained on.
qtool_status qtool_predict(qtool_model *model, const char *rows, const char *options, char **answers,
                           qtool_report *report);
// The same for a file or folder that `qtool predict` reads. Long series are fastest as arrays, in an .npz
// file.
qtool_status qtool_predict_file(qtool_model *model, const char *path, const char *options, char **answers,
                                qtool_report *report);

#ifdef __cplusplus
}
#endif
#endif
