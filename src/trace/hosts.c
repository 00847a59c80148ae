#include "trace/hosts.h"

#include <math.h>
#include <xxhash.h>

enum { SLOTS_TRIED = 8 };

#define FADE_INTERVAL (50 * MILLISECOND)
#define FORGOTTEN_BELOW 0.01

static _Thread_local struct hosts closed;
static _Thread_local uint64_t faded_at;

void hosts_add(struct hosts *hosts, struct host part)
{
    if (part.peer.kind == PEER_UNKNOWN)
        return;
    part.peer.port = 0;
    uint64_t hash = part.peer.kind == PEER_IP ? XXH3_64bits(&part.peer.host, sizeof part.peer.host)
                                              : part.peer.process;
    struct host *quietest = &hosts->slots[hash % HOSTS_MAX];
    for (size_t i = 0; i < SLOTS_TRIED; i++) {
        struct host *host = &hosts->slots[(hash + i) % HOSTS_MAX];
        if (peer_matches(&host->peer, &part.peer)) {
            host->open += part.open;
            host->closed_per_second += part.closed_per_second;
            host->requests_per_second += part.requests_per_second;
            host->bytes_per_second += part.bytes_per_second;
            host->busiest = fmax(host->busiest, part.busiest);
            return;
        }
        if (host->peer.kind == PEER_UNKNOWN || host->bytes_per_second < quietest->bytes_per_second)
            quietest = host;
    }
    *quietest = part;
}

/* By a factor of e each second. So what is added steadily sums up to its amount in a second. */
static void fade(void)
{
    if (clock_now() < faded_at + FADE_INTERVAL)
        return;
    double left = exp(-(double)(clock_now() - faded_at) / SECOND);
    faded_at = clock_now();
    for (struct host *host = closed.slots; host < closed.slots + HOSTS_MAX; host++) {
        host->closed_per_second *= left;
        host->requests_per_second *= left;
        host->bytes_per_second *= left;
        if (host->closed_per_second < FORGOTTEN_BELOW)
            *host = (struct host){0};
    }
}

void hosts_note_closed(const struct peer *peer, const struct meter *meter)
{
    fade();
    struct host part = {
        .peer = *peer,
        .closed_per_second = 1,
        .requests_per_second = meter_rate(meter, meter->requests - meter->older.requests),
        .bytes_per_second = meter_rate(meter, meter_bytes(meter) - meter->older.bytes),
    };
    hosts_add(&closed, part);
}

void hosts_add_closed(struct hosts *hosts)
{
    fade();
    for (size_t i = 0; i < HOSTS_MAX; i++)
        hosts_add(hosts, closed.slots[i]);
}
