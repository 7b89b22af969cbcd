#include "base/workers.h"

#include "base/error.h"
#include "base/thread.h"

#include <stdlib.h>

typedef struct queued_job {
    mw_list node;
    void (*function)(void *argument);
    void *argument;
} queued_job;

static void *run_jobs(void *argument)
{
    mw_workers *workers = argument;
    pthread_mutex_lock(&workers->lock);
    for (;;) {
        while (mw_list_empty(&workers->jobs) && !workers->stopping)
            pthread_cond_wait(&workers->changed, &workers->lock);
        mw_list *node = mw_list_pop(&workers->jobs);
        if (!node)
            break;
        pthread_mutex_unlock(&workers->lock);
        queued_job *job = mw_container_of(node, queued_job, node);
        job->function(job->argument);
        free(job);
        pthread_mutex_lock(&workers->lock);
        workers->unfinished_jobs--;
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

void mw_workers_init(mw_workers *workers)
{
    *workers = (mw_workers){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    mw_list_init(&workers->jobs);
}

void mw_workers_stop(mw_workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
    for (unsigned i = 0; i < workers->thread_count; i++)
        pthread_join(workers->threads[i], NULL);
}

void mw_workers_destroy(mw_workers *workers)
{
    pthread_cond_destroy(&workers->changed);
    pthread_mutex_destroy(&workers->lock);
}

static mw_status provide_thread(mw_workers *workers)
{
    if (workers->stopping)
        return mw_fail(MW_ERR_CANCELLED, "the engine is being destroyed");
    if (workers->unfinished_jobs < workers->thread_count || workers->thread_count == MW_MAX_WORKERS)
        return MW_OK;
    mw_status status =
        mw_thread_start(&workers->threads[workers->thread_count], "mw-worker", run_jobs, workers);
    if (status == MW_OK)
        workers->thread_count++;
    return workers->thread_count > 0 ? MW_OK : status;
}

mw_status mw_workers_run(mw_workers *workers, void (*function)(void *argument), void *argument)
{
    queued_job *job = malloc(sizeof *job);
    if (!job)
        return mw_fail_no_memory("a background job");
    *job = (queued_job){.function = function, .argument = argument};

    pthread_mutex_lock(&workers->lock);
    mw_status status = provide_thread(workers);
    if (status == MW_OK) {
        mw_list_append(&workers->jobs, &job->node);
        workers->unfinished_jobs++;
        pthread_cond_signal(&workers->changed);
    }
    pthread_mutex_unlock(&workers->lock);
    if (status != MW_OK)
        free(job);
    return status;
}
