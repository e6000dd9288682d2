/* The tables of commands and flags, which both the parser and the help read. */
#pragma once

#include "cli/options.h"

enum flag_kind {
    FLAG_SWITCH,   /* bool */
    FLAG_TEXT,     /* const char *, not empty */
    FLAG_NAME,     /* const char *, no longer than a job's or host's name may be */
    FLAG_CHOICE,   /* const char *, one of the words in `value`, which `|` separates */
    FLAG_NUMBER,   /* uint32_t */
    FLAG_DURATION, /* uint64_t, in nanoseconds */
    FLAG_SIZE,     /* uint64_t, in bytes */
    FLAG_TIME,     /* uint64_t, in nanoseconds on the wall clock */
    FLAG_RANKS,    /* struct rankset */
    FLAG_PIDS,     /* struct pid_option */
};

struct flag {
    const char *name;
    unsigned commands; /* A BIT for each. */
    enum flag_kind kind;
    size_t offset;        /* In struct options. */
    const char *value;    /* How the help shows its value. */
    const char *fallback; /* The default, as a user would write it. May be NULL. */
    const char *help;
    char letter; /* Its short form, or 0. */
};

struct command_syntax {
    const char *name;
    const char *operands; /* How the help shows them. */
    size_t min_operands, max_operands;
    const char *summary;
    const char *example;
};

#define FLAGS_MAX 64

extern const struct command_syntax command_syntax[COMMANDS];
extern const struct flag flags[];
extern const size_t flag_count;
