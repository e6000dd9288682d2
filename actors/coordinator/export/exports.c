#include "actors/coordinator/export/exports.h"

#include "actors/coordinator/api/status_builder.h"
#include "actors/coordinator/export/exporter.h"
#include "actors/coordinator/export/prometheus_totals.h"
#include "base/text.h"
#include "probe/process/procfs.h"
#include "wire/formats/prometheus.h"
#include "wire/formats/prometheus_status.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CATCH_UP_NS (4 * SECOND)  /* Prometheus gives a scrape 10 s by default. */
#define LINGER_NS (1800 * SECOND) /* How long an ended job or lost host stays in /metrics. */
#define SUM_EVERY_NS SECOND
#define SUM_FOR_NS (100 * MILLISECOND) /* At a time, since a scrape may wait for the lock. */
#define SUM_UNTIL_NS (600 * SECOND)    /* After the last scrape. */
#define DRAIN_CHECK_NS (10 * MILLISECOND)
#define SERIES_BY_RANK_MAX 20000 /* A histogram counts as one here, and makes 68 lines. */

struct exports {
    struct exports_config config;
    struct exporter *exporters[EXPORT_SIGNALS];

    struct actor *summer; /* Between scrapes it adds new windows, which leaves a scrape few. */

    pthread_mutex_t lock; /* Guards the rest. */
    uint64_t scraped_ns;
    struct store *reader;
    struct prometheus_totals sums;
};

/* A failure is left for the next scrape to report. */
static int sum_between_scrapes(void *state, struct error *err)
{
    struct exports *exports = state;
    uint64_t now_ns = clock_monotonic_ns();
    pthread_mutex_lock(&exports->lock);
    int rc = prometheus_totals_catch_up(&exports->sums, exports->reader, exports->config.writer,
                                        now_ns + SUM_FOR_NS, err);
    if (rc == 0 && now_ns < exports->scraped_ns + SUM_UNTIL_NS)
        actor_tick_in(exports->summer, exports->sums.follower.more ? 0 : SUM_EVERY_NS);
    pthread_mutex_unlock(&exports->lock);
    return 0;
}

static int on_scraped(void *state, struct message *message, struct error *err)
{
    (void)message;
    return sum_between_scrapes(state, err);
}

int exports_start(const struct exports_config *config, struct exports **out, struct error *err)
{
    static const struct actor_ops ops = {"prometheus", KIB, .handle = on_scraped,
                                         .tick = sum_between_scrapes};
    struct exports *exports = NEW(struct exports);
    exports->summer = actor_new(&ops, exports);
    exports->config = *config;
    pthread_mutex_init(&exports->lock, NULL);
    int rc = store_open_reader(config->store, &exports->reader, err);
    if (rc == 0)
        rc = actor_start(exports->summer, err);
    for (enum export_signal signal = 0; rc == 0 && signal < EXPORT_SIGNALS; signal++)
        rc = exporter_start(config->export, signal, config->store, config->writer,
                            config->service->self_metrics, &exports->exporters[signal], err);
    if (rc < 0)
        exports_stop(exports);
    *out = rc < 0 ? NULL : exports;
    return rc;
}

static void put_gauge(struct buffer *out, const char *name, const char *help, double value)
{
    prometheus_family(out, name, help);
    prometheus_sample(out, name, "", value);
}

static double file_size(const char *folder, const char *name)
{
    CLEANUP_FREE char *path = xasprintf("%s/%s", folder, name);
    struct stat about;
    double size = stat(path, &about) == 0 ? (double)about.st_size : 0;
    return size;
}

static void write_costs(struct exports *exports, struct buffer *out)
{
    put_gauge(out, "process_cpu_seconds_total", "CPU time of the coordinator's process.",
              (double)clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) / SECOND);
    struct proc_stat own;
    if (procfs_stat(getpid(), 0, &own) == 0)
        put_gauge(out, "process_resident_memory_bytes", "Memory of the coordinator's process.",
                  (double)own.rss_bytes);
    put_gauge(out, "rankscope_store_bytes", "Size of the store and its log.",
              file_size(exports->config.data, "store.db") +
                  file_size(exports->config.data, "store.db-wal"));
    struct export_stats stats[EXPORT_STREAMS];
    stats[EXPORT_HISTORY] = uploader_stats(exports->config.uploader);
    for (enum export_signal signal = 0; signal < EXPORT_SIGNALS; signal++)
        stats[signal] = exporter_stats(exports->exporters[signal]);
    gauges_write_exports(stats, out);
}

static int collect_prometheus_totals(struct exports *exports, const char *job, struct totals *page,
                                     struct buffer *out, struct error *err)
{
    struct prometheus_totals *sums = &exports->sums;
    uint64_t deadline_ns = clock_monotonic_ns() + CATCH_UP_NS;
    pthread_mutex_lock(&exports->lock);
    int rc =
        prometheus_totals_catch_up(sums, exports->reader, exports->config.writer, deadline_ns, err);
    for (size_t i = 0; sums->is_current && i < sums->jobs.count; i++)
        if (!*job || !strcmp(job, sums->jobs.items[i].job))
            prometheus_collect(page, &sums->jobs.items[i]);
    put_gauge(out, "rankscope_scrape_backlog", "Stored windows that the sums here do not hold yet.",
              (double)sums->follower.backlog);
    put_gauge(out, "rankscope_scrape_missed_windows_total",
              "Windows that expired or were damaged before a scrape could add them.",
              (double)sums->missed);
    put_gauge(out, "rankscope_scrape_left_out_total",
              "Changes to series past the limits on jobs and on a job's series.",
              (double)sums->left_out);
    exports->scraped_ns = clock_monotonic_ns();
    pthread_mutex_unlock(&exports->lock);
    actor_post(exports->summer, (struct message){.replaces = true});
    return rc;
}

static int collect_selection(struct exports *exports, const struct scrape_request *request,
                             struct totals *page, struct error *err)
{
    CLEANUP(totals_clear) struct totals totals = {0};
    int rc = service_call(
        exports->config.service, &request_metrics,
        &(struct totals_request){.selection = request->selection, .by_rank = request->by_rank},
        &totals, err);
    if (rc == 0 && totals.series.count > SERIES_BY_RANK_MAX) {
        rc = fail_because(err, -E2BIG, "the answer has over %d series", SERIES_BY_RANK_MAX);
        error_advise(err, "Narrow it with ranks=, or leave out by=rank.");
    }
    if (rc == 0)
        prometheus_collect(page, &totals);
    return rc;
}

static int read_status(struct exports *exports, const struct selection *selection,
                       uint64_t since_ns, struct status *status, struct error *err)
{
    if (*selection->job)
        return service_call(exports->config.service, &request_status,
                            &(struct status_request){.selection = *selection}, status, err);
    pthread_mutex_lock(&exports->lock);
    int rc = status_build_current(exports->reader, exports->config.hub, selection, since_ns,
                                  PROMETHEUS_TOTALS_JOBS_MAX, status, err);
    pthread_mutex_unlock(&exports->lock);
    status_fold_agents(status);
    return rc;
}

/* A verdict that is not available now is left out, so that the scrape still succeeds. */
static void write_verdicts(struct exports *exports, const struct status *status, struct buffer *out)
{
    CLEANUP_FREE struct verdict *verdicts = xcalloc(status->jobs.count, sizeof(*verdicts));
    size_t count = 0;
    ARRAY_EACH (job, &status->jobs) {
        struct why_request request = {.without_stacks = true};
        struct error ignored;
        TEXT_COPY(request.selection.job, job->name);
        if (service_call(exports->config.service, &request_why, &request, &verdicts[count],
                         &ignored) == 0)
            count++;
        else
            verdict_clear(&verdicts[count]);
    }
    gauges_write_verdicts(verdicts, count, out);
    while (count)
        verdict_clear(&verdicts[--count]);
}

int exports_scrape(struct exports *exports, const struct scrape_request *request,
                   struct buffer *out, struct error *err)
{
    const struct selection *selection = &request->selection;
    CLEANUP(totals_clear) struct totals page = {0};
    CLEANUP(status_clear) struct status status = {0};
    uint64_t since_ns = clock_wall_ns() - LINGER_NS;
    int rc = read_status(exports, selection, since_ns, &status, err);
    /* The selection may name the job by its alias. */
    const char *job =
        *selection->job && status.jobs.count ? status.jobs.items[0].name : selection->job;
    if (rc == 0)
        rc = request->by_rank || selection->ranks.ranges.count
                 ? collect_selection(exports, request, &page, err)
                 : collect_prometheus_totals(exports, job, &page, out, err);
    if (rc == 0) {
        prometheus_write_series(&page, request->base_units, out);
        gauges_write_status(&status, since_ns, out);
        write_verdicts(exports, &status, out);
        write_costs(exports, out);
    }
    return rc;
}

void exports_drain(struct exports *exports, uint64_t deadline_ns)
{
    for (size_t i = 0; exports && i < EXPORT_SIGNALS; i++)
        exporter_drain(exports->exporters[i], deadline_ns);
    for (size_t i = 0; exports && i < EXPORT_SIGNALS; i++)
        while (!exporter_is_drained(exports->exporters[i]) && clock_monotonic_ns() < deadline_ns)
            clock_sleep(DRAIN_CHECK_NS);
}

void exports_stop(struct exports *exports)
{
    if (!exports)
        return;
    for (size_t i = 0; i < EXPORT_SIGNALS; i++)
        exporter_stop(exports->exporters[i]);
    actor_free(exports->summer);
    prometheus_totals_save(&exports->sums, exports->config.writer);
    prometheus_totals_clear(&exports->sums);
    store_close(exports->reader);
    pthread_mutex_destroy(&exports->lock);
    free(exports);
}
