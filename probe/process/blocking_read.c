#include "probe/process/blocking_read.h"

#include "base/memory.h"
#include "probe/process/procfs.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

struct helper {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pid_t tid;
    struct blocking_read **jobs; /* The caller's array, while there is work. */
    size_t count, next;
    uint64_t cpu_ns;  /* By the end of its last work. */
    pid_t blocked_on; /* Set when it is left behind. */
    bool dismissed;
    int owners; /* The blocking reader and the thread. */
};

struct blocking_reader {
    struct helper *helper;
    uint64_t departed_cpu_ns;
    ARRAY(struct helper *) left_behind;
};

/* Unlocks the helper, and frees it if the other owner has gone. */
static void helper_release(struct helper *helper)
{
    bool last = --helper->owners == 0;
    pthread_mutex_unlock(&helper->lock);
    if (last) {
        pthread_cond_destroy(&helper->changed);
        pthread_mutex_destroy(&helper->lock);
        free(helper);
    }
}

static void *helper_main(void *argument)
{
    struct helper *helper = argument;
    pthread_setname_np(pthread_self(), "blocking_read");
    pthread_mutex_lock(&helper->lock);
    helper->tid = gettid();
    while (!helper->dismissed) {
        if (helper->next == helper->count) {
            pthread_cond_wait(&helper->changed, &helper->lock);
            continue;
        }
        struct blocking_read *job = helper->jobs[helper->next];
        if (job) {
            pthread_mutex_unlock(&helper->lock);
            job->run(job);
            pthread_mutex_lock(&helper->lock);
            if (helper->blocked_on)
                job->discard(job);
        }
        if (++helper->next < helper->count)
            continue;
        helper->cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        /* Woken under the lock, the caller would only go to sleep on that. */
        pthread_mutex_unlock(&helper->lock);
        pthread_cond_signal(&helper->changed);
        pthread_mutex_lock(&helper->lock);
    }
    helper_release(helper);
    return NULL;
}

static struct helper *helper_start(void)
{
    struct helper *helper = NEW(struct helper);
    pthread_mutex_init(&helper->lock, NULL);
    pthread_cond_init(&helper->changed, NULL);
    helper->owners = 2;

    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    pthread_t thread;
    int rc = pthread_create(&thread, NULL, helper_main, helper);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (rc) {
        free(helper);
        return NULL;
    }
    pthread_detach(thread);
    return helper;
}

static void helper_dismiss(struct helper *helper)
{
    pthread_mutex_lock(&helper->lock);
    helper->dismissed = true;
    pthread_cond_signal(&helper->changed);
    helper_release(helper);
}

/* A helper that merely lacks a CPU, or has much to do, is not blocked. */
static bool helper_is_asleep(const struct helper *helper)
{
    struct proc_stat stat;
    return helper->tid && procfs_stat(getpid(), helper->tid, &stat) == 0 && stat.state != 'R';
}

/* Returns how many jobs were finished. If that is not all, the next one holds the helper. */
static size_t helper_run(struct helper *helper, struct blocking_read **jobs, size_t count)
{
    pthread_mutex_lock(&helper->lock);
    helper->jobs = jobs;
    helper->count = count;
    helper->next = 0;
    pthread_mutex_unlock(&helper->lock);
    pthread_cond_signal(&helper->changed);

    pthread_mutex_lock(&helper->lock);
    for (int timeouts = 0; helper->next < count;) {
        size_t before = helper->next;
        struct timespec until = clock_timespec(clock_monotonic_ns() + BLOCKING_READ_TIMEOUT_NS / 4);
        int rc = pthread_cond_clockwait(&helper->changed, &helper->lock, CLOCK_MONOTONIC, &until);
        bool stuck = rc == ETIMEDOUT && helper->next == before && jobs[before];
        timeouts = stuck && helper_is_asleep(helper) ? timeouts + 1 : 0;
        if (timeouts == 4) {
            helper->blocked_on = jobs[before]->pid;
            helper->dismissed = true;
            break;
        }
    }
    size_t finished = helper->next;
    pthread_mutex_unlock(&helper->lock);
    return finished;
}

struct blocking_reader *blocking_reader_new(void)
{
    return NEW(struct blocking_reader);
}

void blocking_reader_free(struct blocking_reader *blocking_reader)
{
    if (!blocking_reader)
        return;
    if (blocking_reader->helper)
        helper_dismiss(blocking_reader->helper);
    for (size_t i = 0; i < blocking_reader->left_behind.count; i++)
        helper_dismiss(blocking_reader->left_behind.items[i]);
    free(blocking_reader->left_behind.items);
    free(blocking_reader);
}

bool blocking_reader_is_blocked(struct blocking_reader *blocking_reader, pid_t pid)
{
    bool blocked = false;
    for (size_t i = blocking_reader->left_behind.count; i--;) {
        struct helper *helper = blocking_reader->left_behind.items[i];
        pthread_mutex_lock(&helper->lock);
        if (helper->owners == 2) {
            blocked |= helper->blocked_on == pid;
            pthread_mutex_unlock(&helper->lock);
        } else {
            blocking_reader->left_behind.items[i] =
                blocking_reader->left_behind.items[--blocking_reader->left_behind.count];
            helper_release(helper);
        }
    }
    return blocked || blocking_reader->left_behind.count >= BLOCKED_THREADS_MAX;
}

uint64_t blocking_reader_cpu_ns(const struct blocking_reader *blocking_reader)
{
    uint64_t cpu_ns = blocking_reader->departed_cpu_ns;
    if (blocking_reader->helper) {
        pthread_mutex_lock(&blocking_reader->helper->lock);
        cpu_ns += blocking_reader->helper->cpu_ns;
        pthread_mutex_unlock(&blocking_reader->helper->lock);
    }
    return cpu_ns;
}

void blocking_reader_run_all(struct blocking_reader *blocking_reader, struct blocking_read **jobs,
                             size_t count)
{
    for (size_t done = 0; done < count;) {
        if (!blocking_reader->helper)
            blocking_reader->helper = helper_start();
        for (size_t i = done; i < count; i++) {
            if (jobs[i] && (!blocking_reader->helper ||
                            blocking_reader_is_blocked(blocking_reader, jobs[i]->pid))) {
                jobs[i]->discard(jobs[i]);
                jobs[i] = NULL;
            }
        }
        if (!blocking_reader->helper)
            return;
        done += helper_run(blocking_reader->helper, jobs + done, count - done);
        if (done < count) {
            jobs[done++] = NULL;
            blocking_reader->departed_cpu_ns = blocking_reader_cpu_ns(blocking_reader);
            *ARRAY_PUSH(&blocking_reader->left_behind) = blocking_reader->helper;
            blocking_reader->helper = NULL;
        }
    }
}

bool blocking_reader_run(struct blocking_reader *blocking_reader, struct blocking_read *job)
{
    blocking_reader_run_all(blocking_reader, &job, 1);
    return job != NULL;
}
