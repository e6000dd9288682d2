/*
 * A stack is read from its root. A frame of the job's own code resets the result, since a hook that
 * hangs inside `backward` is not a wait on peers. Below that frame the highest `enum activity`
 * counts, named after the outermost frame that shows it; among system calls, the innermost.
 */
#include "health/activity/waits.h"

#include "base/hash.h"
#include "base/index.h"
#include "base/memory.h"
#include "base/text.h"
#include "metrics/profile/plumbing.h"

#include <errno.h>
#include <fnmatch.h>

#define FRAMES_REMEMBERED_MAX (1 << 16)
#define SPACES " \t\r"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* What is known of a frame: its activity in the low bits, and these above. */
enum trait {
    TRAIT_ACTIVITY = 0xff,
    TRAIT_ASLEEP = BIT(8), /* The activity counts only while the thread sleeps right here. */
    TRAIT_POLLS = BIT(9),
    TRAIT_NUMERIC = BIT(10),
    TRAIT_EXIT = BIT(11),
    TRAIT_ENTRY = BIT(12), /* The frames above it are those of the process that forked this one. */
    TRAIT_OWN = BIT(13),
    TRAIT_LIBRARY = BIT(14), /* Python that is installed, and not part of Python itself. */
    TRAIT_PROGRAM = BIT(15), /* Native code of the executable. */
    TRAIT_TRUNCATED = BIT(16),
    TRAIT_KNOWN = BIT(17),
    TRAIT_IMPORT = BIT(24),
    TRAIT_DRIVER = BIT(18),
    TRAIT_BACKWARD = BIT(19),
    TRAIT_AUTOGRAD = BIT(20),
    TRAIT_DISPATCH = BIT(28),
    TRAIT_ENDPOINT = BIT(25),
    TRAIT_AWAITING = BIT(26),
    TRAIT_OFFLOADS = BIT(27),
};

struct wait_rule {
    unsigned traits;
    char *words; /* Owns the texts. */
    const char *file;
    ARRAY(const char *) names;
};

struct waits {
    ARRAY(struct wait_rule) rules;
    struct index traits; /* By frame id. */
};

static unsigned traits_named(char *kind)
{
    static const struct {
        const char *name;
        unsigned traits;
    } kinds[] = {
        {"compute", TRAIT_NUMERIC},   {"polls", TRAIT_POLLS},       {"exit", TRAIT_EXIT},
        {"entry", TRAIT_ENTRY},       {"own", TRAIT_OWN},           {"library", TRAIT_LIBRARY},
        {"driver", TRAIT_DRIVER},     {"backward", TRAIT_BACKWARD}, {"autograd", TRAIT_AUTOGRAD},
        {"dispatch", TRAIT_DISPATCH}, {"endpoint", TRAIT_ENDPOINT}, {"offloads", TRAIT_OFFLOADS}};
    for (size_t i = 0; i < LENGTH(kinds); i++)
        if (!strcmp(kind, kinds[i].name))
            return kinds[i].traits;
    size_t length = strcspn(kind, ":");
    if (kind[length] && strcmp(kind + length, ":asleep") != 0)
        return 0;
    for (enum activity activity = 1; activity < ACTIVITIES; activity++)
        if (strlen(activity_name(activity)) == length &&
            !strncmp(kind, activity_name(activity), length))
            return activity | (kind[length] ? TRAIT_ASLEEP : 0);
    return 0;
}

static void rule_clear(struct wait_rule *rule)
{
    free(rule->words);
    free(rule->names.items);
}

/* Returns what is wrong with the line, or NULL. */
static const char *add_line(struct waits *waits, const char *line)
{
    struct wait_rule rule = {.words = xstrdup(line)};
    rule.words[strcspn(rule.words, "#")] = '\0';
    char *rest, *kind = strtok_r(rule.words, SPACES, &rest);
    rule.traits = kind ? traits_named(kind) : 0;
    rule.file = strtok_r(NULL, SPACES, &rest);
    for (const char *name; (name = strtok_r(NULL, SPACES, &rest));)
        *ARRAY_PUSH(&rule.names) = name;
    if (rule.traits && rule.names.count) {
        *ARRAY_PUSH(&waits->rules) = rule;
        return NULL;
    }
    const char *problem = !kind         ? NULL
                          : rule.traits ? "it names no function"
                                        : "its kind is unknown";
    rule_clear(&rule);
    return problem;
}

struct waits *waits_new(void)
{
    struct waits *waits = NEW(struct waits);
    for (const char *const *line = builtin_wait_frames; *line; line++)
        if (add_line(waits, *line))
            abort();
    return waits;
}

int waits_extend(struct waits *waits, const char *name, const char *text, size_t size,
                 struct error *err)
{
    index_free(&waits->traits);
    struct buffer copy = {0};
    buffer_append(&copy, text, size);
    char *rest = copy.data;
    if (text_starts_with(buffer_text(&copy), BYTE_ORDER_MARK))
        rest += strlen(BYTE_ORDER_MARK);
    const char *problem = strlen(buffer_text(&copy)) < size ? "it is not UTF-8 text" : NULL;
    size_t number = problem ? 1 : 0, before = waits->rules.count;
    for (char *line; !problem && rest; number++) {
        line = strsep(&rest, "\r\n");
        if (rest && *rest == '\n' && text[rest - 1 - copy.data] == '\r')
            rest++;
        problem = add_line(waits, line);
        if (waits->rules.count - before > WAIT_RULES_MAX)
            problem = "there are more than 1024 rules";
    }
    buffer_free(&copy);
    if (!problem)
        return 0;
    fail_because(err, -EINVAL, "cannot use line %zu of %s: %s", number, name, problem);
    error_advise(err, "A line is KIND FILE FUNCTION..., such as `collective comm.py sync_*`. The "
                      "usual kinds are collective, message, rendezvous, device, worker and io.");
    return -EINVAL;
}

void waits_free(struct waits *waits)
{
    if (!waits)
        return;
    ARRAY_EACH (rule, &waits->rules)
        rule_clear(rule);
    free(waits->rules.items);
    index_free(&waits->traits);
    free(waits);
}

static unsigned origin_of(const struct frame *frame)
{
    const char *path = frame->filename;
    if (frame->kind == FRAME_NOTE)
        return !strcmp(frame->name, NOTE_TRUNCATED)  ? TRAIT_TRUNCATED
               : !strcmp(frame->name, NOTE_AWAITING) ? TRAIT_AWAITING
                                                     : 0;
    if (frame->kind == FRAME_NATIVE)
        return *path == '/' && !frame->interpreter && !strstr(frame->short_filename, ".so")
                   ? TRAIT_PROGRAM
                   : 0;
    if (plumbing_is_importlib(frame))
        return TRAIT_IMPORT;
    if (frame->kind != FRAME_PYTHON || text_starts_with(path, "<frozen "))
        return 0;
    if (strstr(path, "/site-packages/") || strstr(path, "/dist-packages/"))
        return TRAIT_LIBRARY;
    return strstr(path, "/lib/python3") || strstr(path, "/lib64/python3") ? 0 : TRAIT_OWN;
}

/* Most patterns start with plain text, which rules out most names for less than fnmatch costs. */
static bool matches(const char *pattern, const char *text)
{
    return (*pattern == *text || strchr("*?[\\", *pattern)) && fnmatch(pattern, text, 0) == 0;
}

static bool rule_matches(const struct wait_rule *rule, const struct frame *frame)
{
    const char *file = frame->kind == FRAME_KERNEL ? "kernel" : frame->short_filename;
    if (!matches(rule->file, file) && (*rule->file != '/' || !matches(rule->file, frame->filename)))
        return false;
    for (size_t i = 0; i < rule->names.count; i++)
        if (matches(rule->names.items[i], frame->name))
            return true;
    return false;
}

static unsigned traits_of(struct waits *waits, const struct frame *frame)
{
    unsigned traits = (unsigned)index_get(&waits->traits, frame->id);
    if (traits)
        return traits;
    traits = TRAIT_KNOWN | origin_of(frame);
    ARRAY_EACH (rule, &waits->rules) {
        if (!rule_matches(rule, frame))
            continue;
        if (rule->traits & TRAIT_ACTIVITY)
            traits &= ~(unsigned)(TRAIT_ACTIVITY | TRAIT_ASLEEP);
        if (rule->traits & (TRAIT_OWN | TRAIT_LIBRARY))
            traits &= ~(unsigned)(TRAIT_OWN | TRAIT_LIBRARY | TRAIT_PROGRAM);
        traits |= rule->traits;
    }
    if (waits->traits.count >= FRAMES_REMEMBERED_MAX)
        index_free(&waits->traits);
    index_set(&waits->traits, frame->id, traits);
    return traits;
}

/* The best match so far. */
struct activity_match {
    enum activity activity;
    const struct frame *frame;
};

static void match_offer(struct activity_match *best, enum activity activity,
                        const struct frame *frame)
{
    bool both_calls = activity <= ACTIVITY_IO && best->activity <= ACTIVITY_IO;
    /* A Python frame that stands for whatever its native callees wait on gives way to them. */
    bool more_exact = activity == best->activity && best->frame &&
                      best->frame->kind == FRAME_PYTHON && best->frame->name[0] == '_';
    if (activity && (activity > best->activity || both_calls || more_exact))
        *best = (struct activity_match){activity, frame};
}

/* The system calls below a driver are how it waits for its device, or for its own threads. */
static void classify_driver_call(struct stack_class *stack_class, const struct frame *entry,
                                 uint64_t path, bool asleep)
{
    stack_class->driver_call = (uint32_t)hash_pair(path, 0) | 1;
    stack_class->polls = true;
    if (stack_class->activity > ACTIVITY_IO)
        return;
    stack_class->activity = asleep ? ACTIVITY_DEVICE : ACTIVITY_COMPUTE;
    stack_class->inside = MAX(stack_class->inside, stack_class->activity);
    stack_class->numeric = true;
    stack_class->wait = entry;
}

/* An actor with no call to handle waits for a message, however its dispatcher sleeps. */
static void classify_actor(struct stack_class *stack_class, bool in_call, bool asleep)
{
    stack_class->actor = !in_call                                      ? ACTOR_IDLE
                         : stack_class->awaiting && !stack_class->wait ? ACTOR_AWAITS
                                                                       : ACTOR_IN_CALL;
    if (!asleep || stack_class->actor == ACTOR_IN_CALL || stack_class->activity > ACTIVITY_NETWORK)
        return;
    stack_class->activity = stack_class->inside = ACTIVITY_MESSAGE;
    stack_class->wait = NULL;
    stack_class->polls = true;
}

struct stack_class waits_classify(struct waits *waits, struct frame *const *frames, size_t depth,
                                  bool asleep)
{
    struct stack_class stack_class = {0};
    struct activity_match always = {0}, if_asleep = {0};
    unsigned seen = 0;     /* The traits of all frames. */
    bool declared = false; /* The table names a function of the job itself as a wait. */
    uint64_t own_site = 0, code_site = 0, path = 0;
    const struct frame *driver = NULL; /* The outermost frame of a GPU's driver. */
    for (size_t i = 0; i < depth; i++) {
        const struct frame *frame = frames[i];
        unsigned traits = traits_of(waits, frame);
        bool own = traits & TRAIT_OWN || (traits & TRAIT_PROGRAM && !stack_class.python);
        stack_class.python |= frame->kind == FRAME_PYTHON;
        stack_class.importing |= !!(traits & TRAIT_IMPORT);
        if (own || frame->kind == FRAME_PYTHON)
            stack_class.python_path = stack_class.python_path * 31 + (uint32_t)frame->id;
        if (traits & TRAIT_ENTRY)
            stack_class.own = stack_class.code = NULL;
        /* A compiler imports the modules that it generates, which are not the job's own. */
        bool compiling = always.activity == ACTIVITY_PAUSE && always.frame->kind == FRAME_PYTHON;
        if (own && !declared && !compiling) {
            always = (struct activity_match){0};
            stack_class.own = stack_class.code = frame;
            stack_class.polls = stack_class.numeric = false;
            driver = NULL;
            own_site = own_site * 31 + frame->id;
        } else if (traits & TRAIT_LIBRARY && !stack_class.own && !always.activity) {
            stack_class.code = frame;
            code_site = code_site * 31 + frame->id;
        }
        if (own || traits & TRAIT_LIBRARY)
            if_asleep = (struct activity_match){0};
        match_offer(traits & TRAIT_ASLEEP ? &if_asleep : &always, traits & TRAIT_ACTIVITY, frame);
        declared |= own && always.activity && !compiling;
        if (!driver) {
            path = path * 31 + frame->id;
            driver = traits & TRAIT_DRIVER ? frame : NULL;
        }
        stack_class.autograd |= !!(traits & TRAIT_AUTOGRAD);
        seen |= traits;
        stack_class.polls |= !!(traits & TRAIT_POLLS);
        stack_class.numeric |= !!(traits & TRAIT_NUMERIC);
        stack_class.leaving |= !!(traits & TRAIT_EXIT);
        stack_class.truncated |= !!(traits & TRAIT_TRUNCATED);
    }
    enum activity most = MAX(always.activity, if_asleep.activity);
    stack_class.inside = activity_waits_on_peers(most) ? most : 0;
    /* Of two system calls, the kernel's frame is the more reliable. */
    if (asleep && if_asleep.activity >= always.activity &&
        (if_asleep.activity > ACTIVITY_IO || !always.activity))
        always = if_asleep;
    stack_class.activity = always.activity ? always.activity
                           : asleep        ? ACTIVITY_SLEEP
                                           : ACTIVITY_COMPUTE;
    stack_class.wait = always.frame;
    stack_class.awaits_backward =
        asleep && always.frame && traits_of(waits, always.frame) & TRAIT_BACKWARD;
    if (driver)
        classify_driver_call(&stack_class, driver, path, asleep);
    stack_class.offloads = seen & TRAIT_OFFLOADS;
    stack_class.awaiting = seen & TRAIT_AWAITING;
    if (seen & (TRAIT_DISPATCH | TRAIT_ENDPOINT))
        classify_actor(&stack_class, seen & TRAIT_ENDPOINT || stack_class.own, asleep);
    /* Any task wakes an event loop. */
    stack_class.polls |= stack_class.activity == ACTIVITY_SLEEP || stack_class.awaiting;
    stack_class.numeric &= stack_class.activity == ACTIVITY_COMPUTE;
    stack_class.site = (uint32_t)hash_pair(own_site, stack_class.own ? 0 : code_site);
    return stack_class;
}
