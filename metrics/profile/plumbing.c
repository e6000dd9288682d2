#include "metrics/profile/plumbing.h"

#include "base/memory.h"
#include "base/text.h"

#include <fnmatch.h>
#include <string.h>

/* Patterns end in `*` so that they also match a compiler's suffixes, such as `.cold`. */
static const char *const machinery[] = {
    "0x*",
    /* Calls. */
    "*[Vv]ector[Cc]all*",
    "*FastCall*",
    "*PyObject_Call*",
    "_PyObject_MakeTpCall*",
    "PyCFunction_Call*",
    "cfunction_call*",
    "method_call*",
    "function_code_fastcall*",
    "call_function*",
    "do_call_core*",
    "trace_call_function*",
    "object_vacall*",
    "callmethod*",
    "_PyObject_VaCall*",
    "_Py_Call*",
    "_Py_BuiltinCall*",
    "type_call*",
    "slot_*",
    "call_method*",
    "call_unbound*",
    "call_attribute*",
    "partial_call*",
    "wrap_call*",
    "wrapper_call*",
    "wrapperdescr_*call*",
    "_Py_CheckFunctionResult*",
    /* Evaluation. */
    "_PyEval_Eval*",
    "PyEval_Eval*",
    "_PyEval_Vector*",
    "_PyEvalFrame*",
    "_PyEval_Frame*",
    "_PyFrame_*",
    "_TAIL_CALL_*",
    "gen_send*",
    "gen_iternext*",
    "PyIter_Send*",
    "builtin_exec*",
    "builtin_eval*",
    /* Start-up, of the process and of threads. */
    "main",
    "Py_BytesMain*",
    "Py_Main*",
    "Py_RunMain*",
    "pymain_*",
    "*PyRun_*",
    "pyrun_*",
    "run_mod*",
    "run_eval_code_obj*",
    "t_bootstrap*",
    "thread_run*",
    "pythread_wrapper*",
    "context_run*",
    /* Import. */
    "*PyImport_*",
    "import_*",
    "_PyEval_Import*",
    "builtin___import__*",
    "_imp_*",
};

/* Interpreter frames that explain why the Python code below them runs at all, and so are kept. */
static const char *const causes[] = {
    "gc_collect*",          "collect",      "collect_*", "*PyGC_Collect*", "_Py_RunGC*",
    "*PyErr_CheckSignals*", "Py_Finalize*",
};

static bool matches(const char *name, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if ((patterns[i][0] == '*' || patterns[i][0] == name[0]) && !fnmatch(patterns[i], name, 0))
            return true;
    return false;
}

/* Matching takes microseconds, and a profile asks about the same few frames millions of times. */
static bool is_plumbing(const struct frame *frame, bool leads_to_python)
{
    static _Thread_local struct {
        uint64_t id;
        bool machinery, cause;
    } known[1024];
    size_t slot = frame->id % LENGTH(known);
    if (known[slot].id != frame->id) {
        known[slot].id = frame->id;
        known[slot].machinery = matches(frame->name, machinery, LENGTH(machinery));
        known[slot].cause = matches(frame->name, causes, LENGTH(causes));
    }
    return known[slot].machinery || (leads_to_python && !known[slot].cause);
}

void plumbing_mark(struct frame *const *frames, size_t depth, bool *hidden)
{
    bool has_python = false, leads_to_python = false;
    for (size_t i = 0; i < depth; i++)
        has_python |= frames[i]->kind == FRAME_PYTHON;
    for (size_t i = depth; i--;) {
        const struct frame *frame = frames[i];
        /* A static interpreter holds the process's entry point. */
        bool own = frame->interpreter && strcmp(frame->name, "_start") != 0;
        /* A stack with no Python frame would be left with nothing, so it keeps every frame. */
        hidden[i] = own && has_python && is_plumbing(frame, leads_to_python);
        if (!own)
            leads_to_python = frame->kind == FRAME_PYTHON;
    }
}

size_t plumbing_fold(struct frame **frames, size_t depth)
{
    CLEANUP_FREE bool *hidden = xcalloc(depth + 1, sizeof(*hidden));
    plumbing_mark(frames, depth, hidden);
    size_t kept = 0;
    for (size_t i = 0; i < depth; i++)
        if (!hidden[i])
            frames[kept++] = frames[i];
    return kept;
}

bool plumbing_is_importlib(const struct frame *frame)
{
    return frame->kind == FRAME_PYTHON && text_starts_with(frame->filename, "<frozen importlib.");
}
