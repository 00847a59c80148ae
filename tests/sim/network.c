#include "network.h"

#include <sys/param.h>

#include "globals.h"
#include "random.h"

#define LONGEST_JITTER (2 * MILLISECOND)

static WORLD struct {
    uint64_t longest_delay;
    unsigned evenness;  /* one delivery in this many may take longer */
    unsigned wholeness; /* one delivery in this many is only a part */
} network;

void network_start(void)
{
    /* The proxy batches in another way for servers that are very near. */
    network.longest_delay = ONE_OF(30, 100, 400);
    network.evenness = (unsigned)ONE_OF(5, 20, 1000);
    network.wholeness = (unsigned)ONE_OF(3, 10, 100);
}

static void send_to(struct end *end)
{
    if (end->delivery.at)
        return;
    uint64_t longest = one_in(network.evenness) ? LONGEST_JITTER : network.longest_delay;
    alarm_set(&end->delivery, random_between(5, longest));
}

static void tell_owner(const struct end *end)
{
    if (end->on_news && !end->closed)
        end->on_news(end->owner);
}

static void deliver(void *context)
{
    struct end *end = context;
    if (now() < end->held_until) {
        alarm_set(&end->delivery, end->held_until - now() + random_scale(5, 5 * MILLISECOND));
        return;
    }
    size_t on_its_way = end->input.length - end->arrived;
    if (on_its_way > 1 && one_in(network.wholeness)) {
        end->arrived += random_between(1, on_its_way - 1);
        send_to(end);
    } else {
        end->arrived = end->input.length;
        end->at_end = end->peer_finished;
    }
    end->established = true;
    tell_owner(end);
}

struct end *network_connect(void)
{
    struct end *ends = arena_take(2 * sizeof *ends);
    for (size_t i = 0; i < 2; i++)
        ends[i] =
            (struct end){.peer = &ends[1 - i], .delivery = {.ring = deliver, .context = &ends[i]}};
    ends[1].established = true;
    send_to(ends);
    return ends;
}

void end_write(struct end *end, const void *data, size_t length)
{
    if (end->closed || end->peer->closed)
        return;
    bytes_append(&end->peer->input, data, length);
    send_to(end->peer);
}

void end_consume(struct end *end, size_t length)
{
    bytes_consume(&end->input, length);
    end->arrived -= length;
}

void end_finish_writing(struct end *end)
{
    end->peer->peer_finished = true;
    send_to(end->peer);
}

void end_close(struct end *end, int error)
{
    if (end->closed)
        return;
    end->closed = true;
    end->peer->input.length = end->peer->arrived;
    end->peer->error = error;
    end_finish_writing(end);
    tell_owner(end->peer);
}

void end_hold(struct end *end, uint64_t until)
{
    end->held_until = MAX(end->held_until, until);
    end->peer->held_until = MAX(end->peer->held_until, until);
}

void end_hold_output(struct end *end, uint64_t until)
{
    if (end->peer->held_until <= now() && !end->peer->delivery.at)
        end->peer->held_until = until;
}
