#include "mesh/thread.h"

#include "base/text.h"

#include <signal.h>

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t started;
    int rc = pthread_create(&started, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (rc)
        return -rc;

    char short_name[16];
    TEXT_COPY(short_name, name);
    pthread_setname_np(started, short_name);
    if (thread)
        *thread = started;
    else
        pthread_detach(started);
    return 0;
}
