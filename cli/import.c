/* `rankscope import`: stores dumps that py-spy made, and prints the id of each. */
#include "base/file.h"
#include "base/log.h"
#include "base/uuid.h"
#include "cli/ask.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "wire/import_codec.h"
#include "wire/pyspy_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static int read_bytes(const char *path, struct buffer *bytes, struct error *err)
{
    int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    int rc = fd < 0 ? -errno : file_read_fd(fd, PYSPY_FILE_MAX, bytes);
    file_close(&fd);
    if (rc == -EFBIG)
        return fail_because(err, rc, "it is larger than %zu MiB", PYSPY_FILE_MAX / MIB);
    if (rc < 0) {
        fail(err, rc, "cannot read it");
        error_advise(err, "Name files that you can read, or - for standard input.");
    }
    return rc;
}

/* A dump is one process, so in a file with several, --dump-id gets each one's pid after it. */
static void name_dumps(const struct options *options, struct import *import)
{
    import->proc_ref = xstrdup(options->proc_ref ? options->proc_ref : "");
    for (size_t i = 0; i < import->dumps.count; i++) {
        struct imported_dump *dump = &import->dumps.items[i];
        char uuid[UUID_SIZE];
        uuid_make(uuid);
        dump->dump_id = options->dump_id && import->dumps.count > 1
                            ? xasprintf("%s/%d", options->dump_id, dump->pid)
                            : xstrdup(options->dump_id ? options->dump_id : uuid);
    }
}

static int print_ids(const struct import *import, struct error *err)
{
    struct output out = output_open(NULL);
    for (size_t i = 0; i < import->dumps.count; i++) {
        output_styled(&out, STYLE_PLAIN, "%s", import->dumps.items[i].dump_id);
        buffer_putc(&out.text, '\n');
    }
    return output_close(&out, err);
}

static int import_file(const struct options *options, const char *path)
{
    struct buffer bytes = {0}, request = {0};
    struct import import = {0};
    struct error err;
    int rc = read_bytes(path, &bytes, &err);
    if (rc >= 0)
        rc = pyspy_read(bytes.data, bytes.size, &import, &err);
    if (rc >= 0) {
        name_dumps(options, &import);
        import_encode(&import, &request);
        rc = ask_import(options, &request, &err);
    }
    if (rc < 0) {
        struct error cause = err;
        fail_because(&err, rc, "cannot import %s: %s",
                     strcmp(path, "-") == 0 ? "standard input" : path, cause.message);
        error_advise(&err, "%s", cause.remedy);
    } else {
        rc = print_ids(&import, &err);
    }
    if (rc < 0)
        log_error(&err);
    import_clear(&import);
    buffer_free(&bytes);
    buffer_free(&request);
    return rc;
}

int command_import(const struct options *options)
{
    if (options->dump_id && options->operand_count > 1) {
        struct error err;
        fail_because(&err, 0, "--dump-id names one dump, but there are %zu files",
                     options->operand_count);
        error_advise(&err, "Import them one at a time, or leave it out to get an id for each.");
        log_error(&err);
        return EXIT_USAGE;
    }
    int status = EXIT_OK;
    for (size_t i = 0; i < options->operand_count; i++)
        if (import_file(options, options->operands[i]) < 0)
            status = EXIT_FAILED;
    return status;
}
