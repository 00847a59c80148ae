/* The program behind `./dev simulate`. */
#include <assert.h>
#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>

#include "campaign.h"
#include "hazards.h"
#include "scenario.h"
#include "scripts.h"

enum { EXIT_USAGE = 2, USUAL_COUNT = 100000, USUAL_GROUP_COUNT = 5000 };

static _Noreturn void usage(void)
{
    fputs("usage: simulate [KIND] [--from SEED] [--failures MOST] [COUNT]\n"
          "       simulate [KIND] --seed SEED [--key KEY]\n"
          "       simulate --script NAME [--from SEED] [--failures MOST] [COUNT]\n"
          "       simulate --check\n"
          "KIND is [--groups] [--without HAZARD,...]\n",
          stderr);
    exit(EXIT_USAGE);
}

static uint64_t number_from(const char *text, uint64_t least)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || number < least || number > UINT32_MAX)
        errx(EXIT_USAGE, "'%s' is not a number from %" PRIu64 " to %" PRIu32, text, least,
             UINT32_MAX);
    return number;
}

static bool replay(uint64_t seed, unsigned hazards, const char *key)
{
    setvbuf(stdout, NULL, _IOLBF, 0); /* the proxy may crash */
    scenario_prepare();
    struct verdict verdict = scenario_run(seed, hazards, (struct trace_request){stdout, key, 0});
    printf("seed %" PRIu64 ": %s\n", seed, verdict.failed ? verdict.cause : "passed");
    return !verdict.failed;
}

static bool run_many(uint64_t first, uint64_t count, unsigned hazards, const char *script,
                     unsigned enough)
{
    unsigned failures = campaign_run(first, count, hazards, script, enough);
    if (failures > 0)
        printf("seeds that failed: %u\n", failures);
    else if (script)
        printf("%s passed among %" PRIu64 " seeds\n", script, count);
    else
        printf("%" PRIu64 " seeds passed\n", count);
    return failures == 0;
}

/* The two kinds take turns, so that a fault which only one of them shows is found soon. */
static bool run_checked_seeds(void)
{
    enum { TURNS = 10, ALONE = CHECKED_SEEDS / TURNS, IN_GROUPS = CHECKED_GROUP_SEEDS / TURNS };
    static_assert(CHECKED_SEEDS % TURNS == 0 && CHECKED_GROUP_SEEDS % TURNS == 0, "none is left");
    for (uint64_t turn = 0; turn < TURNS; turn++)
        if (campaign_run(1 + turn * IN_GROUPS, IN_GROUPS, HAZARDS_ALL, NULL, 1) > 0 ||
            campaign_run(1 + turn * ALONE, ALONE, HAZARDS_ALONE, NULL, 1) > 0)
            return false;
    printf("%d seeds passed\n", CHECKED_SEEDS + CHECKED_GROUP_SEEDS);
    return true;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"seed", required_argument, NULL, 's'},
                                            {"key", required_argument, NULL, 'k'},
                                            {"from", required_argument, NULL, 'f'},
                                            {"failures", required_argument, NULL, 'm'},
                                            {"check", no_argument, NULL, 'c'},
                                            {"groups", no_argument, NULL, 'g'},
                                            {"without", required_argument, NULL, 'x'},
                                            {"script", required_argument, NULL, 'r'},
                                            {0}};
    const char *seed = NULL;
    const char *key = NULL;
    const char *script = NULL;
    uint64_t first = 1;
    unsigned hazards = HAZARDS_ALONE;
    unsigned without = 0;
    uint64_t enough = 1;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 's')
            seed = optarg;
        else if (option == 'k')
            key = optarg;
        else if (option == 'r')
            script = optarg;
        else if (option == 'f')
            first = number_from(optarg, 0);
        else if (option == 'm')
            enough = number_from(optarg, 1);
        else if (option == 'c' && argc == 2)
            return run_checked_seeds() ? EXIT_SUCCESS : EXIT_FAILURE;
        else if (option == 'g')
            hazards = HAZARDS_ALL;
        else if (option == 'x')
            without |= hazards_parse(optarg);
        else
            usage();
    }
    if (argc - optind > (seed ? 0 : 1) || (key && !seed) || (script && seed))
        usage();
    if (script && !scripts_have(script))
        errx(EXIT_USAGE, "'%s' is not a script: see tests/sim/scripts_*.c", script);
    hazards = (script ? HAZARDS_ALL : hazards) & ~without;
    uint64_t count = optind < argc            ? number_from(argv[optind], 1)
                     : script                 ? CHECKED_GROUP_SEEDS
                     : hazards & HAZARD_GROUP ? USUAL_GROUP_COUNT
                                              : USUAL_COUNT;
    bool passed = seed ? replay(number_from(seed, 0), hazards, key)
                       : run_many(first, count, hazards, script, (unsigned)enough);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
