#include "campaign.h"

#include <err.h>
#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hazards.h"
#include "scenario.h"

enum { PROCESSES_MAX = 64, TRACES = 3, TRACE_LINES = 40, SECONDS_FOR_A_SEED = 60 };

/* Shared with the processes that run the seeds, which a fault in the proxy may end. */
struct progress {
    _Atomic uint64_t next;
    _Atomic unsigned failures;
    uint64_t end;
    unsigned hazards;
    const char *script;
    unsigned enough;
    uint64_t running[PROCESSES_MAX];
};

static const char *last_lines(const char *text, size_t length)
{
    const char *start = text + length;
    for (unsigned lines = 0; start > text; start--)
        if (start[-1] == '\n' && lines++ == TRACE_LINES)
            break;
    return start;
}

static const char *noun_for(unsigned hazards)
{
    return hazards & HAZARD_GROUP ? "group seed" : "seed";
}

/* Tracing is slow, so the seed runs once more for it. */
static void report(uint64_t seed, unsigned hazards, const struct verdict *verdict, bool with_trace)
{
    char *trace;
    size_t length;
    FILE *stream = open_memstream(&trace, &length);
    if (!stream)
        err(EXIT_FAILURE, "cannot keep a trace");
    const char *key = verdict->key[0] ? verdict->key : NULL;
    if (with_trace)
        scenario_run(seed, hazards, (struct trace_request){stream, key, verdict->until});
    fclose(stream);
    const char *script = scenario_script(seed, hazards);
    printf("%s %" PRIu64 "%s%s: %s\n%sFor the whole trace: ./dev simulate", noun_for(hazards), seed,
           script ? " of " : "", script ? script : "", verdict->cause, last_lines(trace, length));
    hazards_print_options(stdout, hazards);
    printf(" --seed %" PRIu64 "%s%s\n\n", seed, key ? " --key " : "", verdict->key);
    fflush(stdout);
    free(trace);
}

static void run_seeds(struct progress *progress, size_t process)
{
    /* So that a report is one write, and does not mingle with another's. */
    setvbuf(stdout, malloc(1 << 16), _IOFBF, 1 << 16);
    signal(SIGALRM, SIG_DFL);
    scenario_prepare();
    for (uint64_t seed; progress->failures < progress->enough &&
                        (seed = atomic_fetch_add(&progress->next, 1)) < progress->end;) {
        const char *script = progress->script ? scenario_script(seed, progress->hazards) : NULL;
        if (progress->script && !(script && strcmp(script, progress->script) == 0))
            continue;
        progress->running[process] = seed;
        alarm(SECONDS_FOR_A_SEED);
        struct verdict verdict = scenario_run(seed, progress->hazards, (struct trace_request){0});
        if (verdict.failed)
            report(seed, progress->hazards, &verdict, progress->failures++ < TRACES);
    }
    _exit(EXIT_SUCCESS);
}

static size_t processor_count(void)
{
    cpu_set_t processors;
    return sched_getaffinity(0, sizeof processors, &processors) ? 1
                                                                : (size_t)CPU_COUNT(&processors);
}

unsigned campaign_run(uint64_t first, uint64_t count, unsigned hazards, const char *script,
                      unsigned enough)
{
    struct progress *progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (progress == MAP_FAILED)
        err(EXIT_FAILURE, "cannot share memory");
    *progress = (struct progress){.next = first,
                                  .end = first + count,
                                  .hazards = hazards,
                                  .script = script,
                                  .enough = enough};

    size_t process_count = processor_count();
    process_count = MIN(process_count, PROCESSES_MAX);
    pid_t processes[PROCESSES_MAX];
    fflush(stdout);
    for (size_t i = 0; i < process_count; i++) {
        processes[i] = fork();
        if (processes[i] < 0)
            err(EXIT_FAILURE, "cannot start a process");
        if (processes[i] == 0)
            run_seeds(progress, i);
    }
    for (size_t i = 0; i < process_count; i++) {
        int status = -1;
        waitpid(processes[i], &status, 0);
        if (status == 0)
            continue;
        progress->failures++;
        printf("%s %" PRIu64 ": the process ended: %s\n", noun_for(hazards), progress->running[i],
               WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see its message above");
    }
    fflush(stdout);
    unsigned failures = progress->failures;
    munmap(progress, sizeof *progress);
    return failures;
}
