#include "cluster/unwatched.h"

#include <pthread.h>
#include <string.h>

enum { CAPACITY = 64 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint64_t machines[CAPACITY]; /* the oldest first */
static _Atomic size_t count;

static void remove_at(size_t index)
{
    count--;
    memmove(&machines[index], &machines[index + 1], (count - index) * sizeof *machines);
}

static bool take(uint64_t endpoint_hash)
{
    for (size_t i = 0; i < count; i++) {
        if (machines[i] == endpoint_hash) {
            remove_at(i);
            return true;
        }
    }
    return false;
}

void unwatched_add(uint64_t endpoint_hash)
{
    pthread_mutex_lock(&mutex);
    if (!take(endpoint_hash) && count == CAPACITY)
        remove_at(0);
    machines[count++] = endpoint_hash;
    pthread_mutex_unlock(&mutex);
}

bool unwatched_take(uint64_t endpoint_hash)
{
    if (count == 0)
        return false;
    pthread_mutex_lock(&mutex);
    bool found = take(endpoint_hash);
    pthread_mutex_unlock(&mutex);
    return found;
}
