/* What the interpreter knows about its threads. Every call may block. */
#pragma once

#include "probe/python/frames.h"

/* Adds the names from `threading`, as strings on the heap, keyed by each thread's ident. */
void python_thread_names(pid_t pid, const struct interpreter *interpreter,
                         const struct python_threads *threads, struct index *names);

bool python_holds_gil(pid_t pid, const struct interpreter *interpreter,
                      const struct python_thread *thread);
