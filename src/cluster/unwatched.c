#include "cluster/unwatched.h"

#include <pthread.h>
#include <string.h>

#include "cluster/observer.h"

enum { CAPACITY = 64 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint64_t machines[CAPACITY]; /* the oldest first */
static _Atomic size_t count;

static void remove_at(size_t index)
{
    if (observer)
        observer->unwatched(machines[index], false);
    count--;
    memmove(&machines[index], &machines[index + 1], (count - index) * sizeof *machines);
}

static size_t find(uint64_t endpoint_hash)
{
    size_t index = 0;
    while (index < count && machines[index] != endpoint_hash)
        index++;
    return index;
}

void unwatched_add(uint64_t endpoint_hash)
{
    pthread_mutex_lock(&mutex);
    if (find(endpoint_hash) == count) {
        if (count == CAPACITY)
            remove_at(0);
        if (observer)
            observer->unwatched(endpoint_hash, true);
        machines[count++] = endpoint_hash;
    }
    pthread_mutex_unlock(&mutex);
}

bool unwatched_take(uint64_t endpoint_hash)
{
    if (count == 0)
        return false;
    pthread_mutex_lock(&mutex);
    size_t index = find(endpoint_hash);
    bool found = index < count;
    if (found)
        remove_at(index);
    pthread_mutex_unlock(&mutex);
    return found;
}

void unwatched_report(void)
{
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < count; i++)
        observer->unwatched(machines[i], true);
    pthread_mutex_unlock(&mutex);
}
