#include "client/sampler.h"

#include <sys/param.h>

#include "stats/hotkeys.h"
#include "trace/trace_record.h"

enum { SAMPLES_PER_TICK = 128, MEAN_GAP_MAX = 1 << 16 };

static _Thread_local struct {
    unsigned mean_gap; /* in batches */
    unsigned gap;      /* that is being counted down: the next sample stands for so many */
    unsigned samples;  /* since the tick, or since the mean was last doubled */
    uint64_t requests; /* that this tick's samples stand for */
} sampler = {.mean_gap = 1, .gap = 1};

_Thread_local unsigned sampler_countdown = 1;

void sampler_tick(void)
{
    /* It falls gradually, since a tick of a few large batches may pass without a sample. */
    uint64_t fitting = MAX(sampler.requests / SAMPLES_PER_TICK, (sampler.mean_gap + 3) / 4);
    sampler.mean_gap = (unsigned)MIN(fitting, MEAN_GAP_MAX);
    sampler.samples = 0;
    sampler.requests = 0;
    if (sampler.gap > 4 * sampler.mean_gap)
        sampler_countdown = sampler.gap = hotkeys_draw_gap(sampler.mean_gap);
}

static void note_value(const struct request *request, const struct peer *client, uint64_t weight)
{
    int64_t size = trace_record_value_size(request);
    if (size > LARGE_VALUE_SIZE)
        weight = 1;
    if (size < 0 || weight == 0 || request->stage == STAGE_UNSENT)
        return;
    bool written = request->command.traits & TRAIT_VALUE;
    histogram_record_size(written ? &thread_counters->written_sizes : &thread_counters->read_sizes,
                          (uint64_t)size, weight);
    hotkeys_note_value(&request->command, client, (uint32_t)size, weight);
}

void sampler_look(struct throttle *throttle, const struct peer *client)
{
    uint64_t weight = sampler_countdown == 0 ? sampler.gap : 0;
    unsigned count = 0;
    for (const struct request *request = throttle->sequence.head; request && request->finished;
         request = request->next, count++)
        note_value(request, client, weight);
    throttle->large_within -= MIN(throttle->large_within, count);
    if (weight == 0)
        return;

    sampler.requests += count * weight;
    sampler.samples += count;
    if (sampler.samples > 2 * SAMPLES_PER_TICK) {
        sampler.samples = 0;
        sampler.mean_gap = MIN(2 * sampler.mean_gap, MEAN_GAP_MAX);
    }
    sampler_countdown = sampler.gap = hotkeys_draw_gap(sampler.mean_gap);
}
