/* The values that several messages have in common. */
#include "wire/messages/codecs.h"
#include "wire/messages/grown_enum.h"

static const struct field exit_info_fields[] = {
    FIELD(exit_info, oom_killed),
    FIELD(exit_info, leaving_ns),
    FIELD(exit_info, stack_id),
    FIELD(exit_info, activity, .max = ACTIVITIES - 1),
    FIELD(exit_info, idle_ms),
    FIELD(exit_info, seen_ns),
    FIELD(exit_info, error, .max = ERROR_KINDS - 1),
    FIELD(exit_info, growth),
    FIELD(exit_info, workers_growth),
    NESTED(exit_info, device_fault, device_fault_codec),
};

static bool exit_is_unknown(const void *value)
{
    const struct exit_info *info = value;
    return !info->device_fault.kind && !info->oom_killed && !info->leaving_ns && !info->stack_id &&
           !info->error;
}

static const struct codec exit_info_codec = {TABLE(exit_info, exit_info_fields),
                                             .is_absent = exit_is_unknown};

/* A released coordinator counts no launcher as a rank, so it never blames a controller. */
static enum role nearest_released_role(enum role role)
{
    return role == ROLE_CONTROLLER ? ROLE_LAUNCHER : role;
}
GROWN_ENUM_CODECS(role, ROLES, nearest_released_role);

static const struct field process_fields[] = {
    FIELD(process, id),
    FIELD(process, rank_slot),
    FIELD(process, pid),
    NESTED(process, role, nearest_role_codec),
    FIELD(process, naming, .max = JOB_NAMINGS - 1),
    FIELD(process, attempt),
    FIELD(process, rank, .min = -1, .max = RANK_MAX),
    FIELD(process, local_rank),
    FIELD(process, world_size, .max = RANK_MAX + 1),
    FIELD(process, wait_status),
    FIELD(process, start_ns),
    FIELD(process, end_ns),
    FIELD(process, job),
    FIELD(process, container),
    FIELD(process, executable),
    NESTED(process, exit_info, exit_info_codec),
    FIELD(process, job_scope),
    FIELD(process, launch),
    FIELD(process, job_alias),
    FIELD(process, job_is_chosen),
    FIELD(process, mesh),
    FIELD(process, mesh_name),
    NESTED(process, role, exact_role_codec),
};
const struct codec process_codec = {TABLE(process, process_fields)};

static const struct field rank_range_fields[] = {
    FIELD(rank_range, first, .max = RANK_MAX),
    FIELD(rank_range, last, .max = RANK_MAX),
};
static const struct codec rank_range_codec = {TABLE(rank_range, rank_range_fields), .flat = true};

/* The ranges must be in order, and must not overlap. */
static bool check_ranges(void *value)
{
    const struct rankset *set = value;
    int32_t last = -1;
    for (size_t i = 0; i < set->ranges.count; last = set->ranges.items[i++].last)
        if (set->ranges.items[i].first <= last ||
            set->ranges.items[i].last < set->ranges.items[i].first)
            return false;
    return true;
}

static const struct field rankset_fields[] = {LIST(rankset, ranges, rank_range_codec)};
const struct codec rankset_codec = {TABLE(rankset, rankset_fields), .flat = true,
                                    .finish = check_ranges};

static const struct field selection_fields[] = {
    FIELD(selection, job),
    NESTED(selection, ranks, rankset_codec),
    FIELD(selection, since_ns),
    FIELD(selection, until_ns),
};
const struct codec selection_codec = {TABLE(selection, selection_fields)};

static const struct field dump_local_fields[] = {
    FIELD(dump_local, name, .required = true),
    FIELD(dump_local, repr),
    FIELD(dump_local, addr),
    FIELD(dump_local, arg),
};
const struct codec dump_local_codec = {TABLE(dump_local, dump_local_fields)};

/* A frame's id is not sent but computed again, so a peer cannot put a false name on an id. */
static const struct field frame_fields[] = {
    FIELD(frame, kind, .max = FRAME_KINDS - 1),
    FIELD(frame, interpreter),
    FIELD(frame, line),
    FIELD(frame, name),
    FIELD(frame, filename),
    FIELD(frame, short_filename),
    FIELD(frame, build_id),
};
static const struct codec frame_content_codec = {TABLE(frame, frame_fields)};

static void pack_frame(struct buffer *out, const void *frame)
{
    pack_value(out, &frame_content_codec, *(struct frame *const *)frame);
}

static void unpack_frame(struct record *in, void *frame)
{
    struct frame content = {0};
    unpack_value(in, &frame_content_codec, &content);
    *(struct frame **)frame = frame_new(&content);
    codec_clear(&frame_content_codec, &content);
}

static void release_frame(void *frame)
{
    frame_release(*(struct frame **)frame);
}

static bool frame_is_null(const void *frame)
{
    return !*(struct frame *const *)frame;
}

const struct codec frame_codec = {sizeof(struct frame *), .pack = pack_frame,
                                  .unpack = unpack_frame, .clear = release_frame};
const struct codec optional_frame_codec = {sizeof(struct frame *), .pack = pack_frame,
                                           .unpack = unpack_frame, .clear = release_frame,
                                           .is_absent = frame_is_null};

static const struct field exception_fields[] = {
    FIELD(exception, type),
    FIELD(exception, message),
    LIST(exception, stack, frame_codec, .max = ERROR_STACK_MAX),
};
static const struct codec exception_codec = {TABLE(exception, exception_fields)};

static const struct field rank_error_fields[] = {
    NESTED(rank_error, exception, exception_codec),
    NESTED(rank_error, earlier, exception_codec),
    FIELD(rank_error, origin, .max = ERROR_ORIGINS - 1),
    FIELD(rank_error, is_signal),
    FIELD(rank_error, was_sent),
    FIELD(rank_error, at_ns),
};

static bool error_is_absent(const void *error)
{
    return !((const struct rank_error *)error)->exception.type;
}

const struct codec rank_error_codec = {TABLE(rank_error, rank_error_fields),
                                       .is_absent = error_is_absent};

/* A dictionary is its frames, and then its stacks. */
static const struct field dictionary_fields[] = {
    LIST(dictionary, frames, frame_codec, .max = FRAMES_MAX),
};
static const struct codec dictionary_frames_codec = {TABLE(dictionary, dictionary_fields)};

/* A stack is two numbers: how far back its parent is, or 0 at a root, and its frame's position. */
static void pack_dictionary(struct buffer *out, const void *value)
{
    const struct dictionary *dictionary = value;
    pack_record_start(out, &dictionary_frames_codec, dictionary, 1);
    pack_array(out, dictionary->stacks.count * 2);
    for (size_t i = 0; i < dictionary->stacks.count; i++) {
        const struct stack *stack = &dictionary->stacks.items[i];
        pack_uint(out, stack->parent ? i + 1 - stack->parent : 0);
        pack_uint(out, stack->frame);
    }
}

static void unpack_dictionary(struct record *in, void *dictionary)
{
    struct dictionary sent = {0};
    struct record fields = unpack_record_start(in, &dictionary_frames_codec, &sent);
    struct record list = record_array(&fields);
    struct unpacked_stack {
        uint64_t id, depth;
    } *stacks = xcalloc(list.left / 2 + 1, sizeof(*stacks));
    index_reserve(&((struct dictionary *)dictionary)->stack_positions, list.left / 2);
    for (int64_t i = 0; record_more(&list); i++) {
        int64_t back = record_int(&list, 0, i);
        int64_t frame = record_int(&list, 0, (int64_t)sent.frames.count - 1);
        struct unpacked_stack parent = back ? stacks[i - back] : (struct unpacked_stack){0};
        if (!record_require(&list, sent.frames.count && parent.depth < STACK_DEPTH_MAX))
            break;
        stacks[i].id = dictionary_extend(dictionary, parent.id, sent.frames.items[frame]);
        stacks[i].depth = parent.depth + 1;
    }
    free(stacks);
    codec_clear(&dictionary_frames_codec, &sent);
}

static void clear_dictionary(void *dictionary)
{
    dictionary_free(dictionary);
}

const struct codec dictionary_codec = {sizeof(struct dictionary), .pack = pack_dictionary,
                                       .unpack = unpack_dictionary, .clear = clear_dictionary};
