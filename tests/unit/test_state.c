/* The journal, written and read back within one process. No server is contacted. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "cluster/known.h"
#include "config/file.h"
#include "config/load.h"
#include "state/format.h"
#include "state/recorder.h"
#include "state/state.h"
#include "unit.h"

enum { BOOT = 1, OTHER_BOOT = 2, MARK_TOKEN = 1234, BLANKET_TOKEN = 77, EXPIRES_BY = 2000000000 };
#define HOUR (3600 * SECOND)
#define FIXTURE "tests/unit/data/state-1.journal"

#define COMMON                                                                       \
    "[pool sessions]\nprefix = s:\nfailover = 1m\ndistribution = modula\n"           \
    "hash = crc32a\nserver = 127.0.0.1:4\nserver = /run/five\nserver = six.test:6\n" \
    "[pool main]\nhandover = 1h\nreplicas = 2\nvnodes = 8\nhash = siphash\n"         \
    "hash_key = 00112233445566778899aabbccddeeff\nhash_tag = {}\nhash_skip_prefix = app:\n"
#define ONE "server = 127.0.0.1:1 name=one weight=2.5 zone=x\n"
#define TWO "server = [::1]:2 zone=y\n"
#define THREE "server = 127.0.0.1:3 zone=y\n"
#define GONE "server = 127.0.0.1:9\n"

static char folder[] = "/tmp/mcring-state-XXXXXX";
static char *journal;
static struct snapshot *current;

static void set_up(void)
{
    ck_assert(mkdtemp(folder));
    journal = xasprintf("%s/journal", folder);
    log_set_level(LEVEL_ERROR);
    missed_set_limit(SIZE_MAX);
}

static void tear_down(void)
{
    const char *names[] = {"journal", "journal.damaged", "lock"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        char *path = xasprintf("%s/%s", folder, names[i]);
        unlink(path);
        free(path);
    }
    ck_assert_int_eq(rmdir(folder), 0);
    free(journal);
}

static struct layout *layout_of(const char *text)
{
    struct config_report report = {0};
    struct config *config = config_parse("test.ini", text, strlen(text), &report);
    ck_assert_msg(config, "%s", report.errors[0]);
    struct layout *layout = layout_build(config, NULL);
    config_release(config);
    config_report_free(&report);
    return layout;
}

static void apply(const char *text)
{
    struct layout *layout = layout_of(text);
    struct snapshot *before = current;
    current = snapshot_create(before, layout, NULL, clock_refresh());
    state_save_snapshot(current);
    snapshot_begin(current);
    if (before)
        snapshot_free(before);
    layout_release(layout);
}

/* Returns whether the journal was trusted. */
static bool start(uint64_t boot)
{
    struct layout *layout = layout_of(COMMON ONE TWO);
    ck_assert(state_open(folder, boot));
    current = state_restore(layout->config, NULL);
    layout_release(layout);
    return current != NULL;
}

static void end(void (*ending)(void))
{
    ending();
    if (current)
        snapshot_free(current);
    current = NULL;
    ck_assert(!servers_next(NULL) && missed_bytes() == 0);
    memset(known_filter(), 0, KNOWN_FILTER_SIZE);
}

static struct server *server_at(const char *text)
{
    struct address address;
    ck_assert(!address_parse(&address, text) && server_find(&address));
    return server_find(&address);
}

static const struct regained *regained_at(const char *text)
{
    size_t i = 0;
    while (current->servers[i] != server_at(text))
        i++;
    return &current->regained[i];
}

static void add_record(const char *address, const char *key, struct missed_record record)
{
    ck_assert(
        missed_add(&server_at(address)->ledger->missed, key, strlen(key), record, &(uint32_t){0}));
}

static void remove_record(struct missed *missed, const char *key)
{
    struct missed_record record;
    if (missed_find(missed, key, strlen(key), &record))
        missed_remove(missed, key, strlen(key), record.stamp);
}

static struct endpoint endpoint_of(const char *text)
{
    struct address address;
    struct endpoint endpoint;
    ck_assert(!address_parse(&address, text) && address_to_endpoint(&address, &endpoint));
    return endpoint;
}

/* The fixture is what this left in version 1. */
static void live_a_life(void)
{
    ck_assert(!start(BOOT));
    apply(COMMON ONE TWO THREE "[pool other]\nprefix = o:\n" GONE);
    apply(COMMON ONE TWO THREE);
    current->handovers[1].progress->sweep = SWEEP_DONE; /* which ends that history */
    apply(COMMON ONE TWO);
    current->handovers[1].progress->keys_moved = 42;
    struct endpoint six = endpoint_of("127.0.0.6:6");
    server_set_endpoint(server_at("six.test:6"), &six);

    const struct regained *two = regained_at("[::1]:2");
    ledger_set_watermark(two->ledger, two->marks[0].watermark, MARK_TOKEN);
    struct ledger *five = server_at("/run/five")->ledger;
    ledger_set_watermark(five, &five->blanket, BLANKET_TOKEN);
    ledger_note_flush(server_at("127.0.0.1:3")->ledger, 0, true);
    add_record("127.0.0.1:4", "s:\xe9lent",
               (struct missed_record){.stand_in = server_at("/run/five")->id});
    add_record("127.0.0.1:4", "s:\xe9touched", (struct missed_record){.expires_by = EXPIRES_BY});
    add_record("127.0.0.1:4", "s:cleaned", (struct missed_record){0});
    remove_record(&server_at("127.0.0.1:4")->ledger->missed, "s:cleaned");
}

static void assert_placed_as(const struct layout *layout, const char *text)
{
    struct layout *wanted = layout_of(text);
    ck_assert_uint_eq(layout->pool_count, wanted->pool_count);
    for (size_t i = 0; i < wanted->pool_count; i++) {
        ck_assert(pool_placed_alike(&wanted->pools[i], wanted, layout));
        ck_assert_uint_eq(layout->pools[i].config->failover, wanted->pools[i].config->failover);
        for (size_t j = 0; j < wanted->pools[i].member_count; j++)
            ck_assert_str_eq(layout->pools[i].members[j].name, wanted->pools[i].members[j].name);
    }
    layout_release(wanted);
}

static void assert_placements_are_back(void)
{
    assert_placed_as(current->layout, COMMON ONE TWO);
    const struct handover *handover = &current->handovers[1];
    ck_assert(!current->handovers[0].progress && handover->progress->keys_moved == 42);
    ck_assert(handover->previous_count == 1 && handover->server_count == 3);
    assert_placed_as(handover->previous[0], COMMON ONE TWO THREE);
    ck_assert_ptr_eq(handover->previous[0]->pools[1].members[2].server, server_at("127.0.0.1:3"));

    const struct regained *two = regained_at("[::1]:2");
    ck_assert_uint_eq(two->count, 2);
    ck_assert_uint_eq(two->marks[0].watermark->token, MARK_TOKEN);
    ck_assert_uint_eq(two->marks[1].watermark->token, WATERMARK_PENDING);
    ck_assert_uint_le(two->marks[1].watermark->serial, two->ledger->serial);
    assert_placed_as(two->marks[0].era->layout, COMMON ONE TWO THREE);
    ck_assert_uint_eq(two->marks[0].era->layout->pools[1].members[1].ledger_id, two->ledger->id);
}

static void assert_ledgers_are_back(void)
{
    struct ledger *four = server_at("127.0.0.1:4")->ledger;
    struct missed_record record;
    ck_assert(four->missed.count == 2 && four->abandoned == 1);
    ck_assert(missed_find(&four->missed, "s:\xe9lent", 7, &record));
    ck_assert_uint_eq(record.stand_in, server_at("/run/five")->id);
    ck_assert(missed_find(&four->missed, "s:\xe9touched", 10, &record));
    ck_assert_uint_eq(record.expires_by, EXPIRES_BY);
    ck_assert_uint_eq(server_at("/run/five")->ledger->blanket.token, BLANKET_TOKEN);
    ck_assert(server_at("127.0.0.1:3")->ledger->owes_flush && !four->owes_flush);
    ck_assert_uint_eq(server_at("127.0.0.1:1")->ledger->abandoned, 0);

    struct endpoint six = endpoint_of("127.0.0.6:6");
    ck_assert_mem_eq(&server_at("six.test:6")->endpoint.storage, &six.storage, six.length);
    apply(COMMON ONE TWO "server = 127.0.0.1:8\n");
    ck_assert_uint_eq(server_at("127.0.0.1:8")->ledger->blanket.token, 0);
}

static void write_journal(struct span bytes)
{
    unlink(journal);
    FILE *file = allocated(fopen(journal, "we"));
    ck_assert_uint_eq(fwrite(bytes.start, 1, bytes.length, file), bytes.length);
    fclose(file);
}

static char *read_fixture(size_t *length)
{
    char *path = xasprintf("%s/" FIXTURE, getenv("srcdir") ? getenv("srcdir") : ".");
    char *bytes = file_read(path, length);
    ck_assert_msg(bytes, "cannot read %s", path);
    free(path);
    return bytes;
}

static void install_fixture(void)
{
    size_t length;
    char *bytes = read_fixture(&length);
    write_journal((struct span){bytes, length});
    free(bytes);
}

START_TEST(a_version_1_journal_loads_whole)
{
    install_fixture();
    ck_assert(start(OTHER_BOOT));
    assert_placements_are_back();
    assert_ledgers_are_back();
    end(state_release);
}

START_TEST(a_version_1_journal_knows_the_servers_that_left)
{
    install_fixture();
    ck_assert(start(OTHER_BOOT));
    apply(COMMON ONE TWO GONE);
    ck_assert_uint_eq(server_at("127.0.0.1:9")->ledger->blanket.token, WATERMARK_PENDING);
    end(state_release);
}

START_TEST(what_is_written_today_loads_whole)
{
    live_a_life();
    if (_i == 1)
        ck_assert(recorder_compact(current));
    end(state_close);
    ck_assert(start(BOOT));
    assert_placements_are_back();
    assert_ledgers_are_back();
    end(state_release);
}

static void assert_distrusted(struct span bytes)
{
    write_journal(bytes);
    ck_assert(!start(BOOT));
    ck_assert_msg(known_add(1), "a server that is made now would be trusted");
    end(state_release);
}

static void assert_flips_are_noticed(char *bytes, size_t from, size_t length)
{
    for (size_t i = from; i < length; i++) {
        char original = bytes[i];
        bytes[i] = (char)(original ^ 1 << i % 8);
        assert_distrusted((struct span){bytes, length});
        bytes[i] = original;
    }
}

START_TEST(every_cut_and_flipped_byte_of_a_closed_journal_is_noticed)
{
    size_t length;
    char *bytes = read_fixture(&length);
    for (size_t cut = 0; cut < length; cut++)
        assert_distrusted((struct span){bytes, cut});
    assert_flips_are_noticed(bytes, 0, length);
    free(bytes);
}

START_TEST(a_torn_tail_loses_only_its_own_write)
{
    enum { WRITES = 4 };
    live_a_life();
    state_tend();
    size_t ends[WRITES + 1] = {state_size()};
    for (int i = 1; i <= WRITES; i++) {
        add_record("127.0.0.1:1", (char[]){(char)('a' + i), 0}, (struct missed_record){0});
        observer_commit();
        ends[i] = state_size();
    }
    end(state_release);

    size_t length;
    char *bytes = allocated(file_read(journal, &length));
    ck_assert_uint_eq(length, ends[WRITES]);
    for (size_t cut = ends[0], whole = 0; cut <= length; cut++) {
        whole += cut == ends[whole + 1];
        write_journal((struct span){bytes, cut});
        ck_assert(start(BOOT));
        ck_assert_uint_eq(server_at("127.0.0.1:1")->ledger->missed.count, whole);
        end(state_release);
    }
    assert_flips_are_noticed(bytes, ends[0], length);
    free(bytes);
}

struct forgery {
    struct encoder frame;
    unsigned seed; /* 0 changes no entry */
};

static bool forge_entry(const struct entry *entry, void *context)
{
    struct forgery *forgery = context;
    format_add_entry(&forgery->frame, entry);
    if (forgery->seed && entry->kind == ENTRY_SNAPSHOT) {
        size_t back = 1 + (size_t)rand_r(&forgery->seed) % entry->bytes.length;
        forgery->frame.bytes[forgery->frame.length - back] = (char)(rand_r(&forgery->seed) % 16);
    }
    return true;
}

/* Writes the journal again, with good checksums, as if its writer's clock had begun earlier. */
static void forge_journal(unsigned seed, uint64_t earlier)
{
    struct forgery forgery = {.seed = seed};
    struct seal seal;
    FILE *file = allocated(fopen(journal, "r+e"));
    ck_assert(format_read_header(file, &seal, &(uint32_t){0}) == HEADER_GOOD);
    ck_assert(format_read_entries(file, &seal, forge_entry, &forgery));
    seal.epoch -= earlier;
    seal.length = FORMAT_HEADER_SIZE;
    ck_assert(format_write_frame(fileno(file), &seal.length, &forgery.frame));
    ck_assert(format_write_header(fileno(file), &seal));
    fclose(file);
    encoder_free(&forgery.frame);
}

START_TEST(nonsense_under_good_checksums_does_no_harm)
{
    enum { SEEDS = 1500 };
    unsigned refused = 0;
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        install_fixture();
        forge_journal(seed, 0);
        refused += !start(BOOT);
        end(state_release);
    }
    ck_assert(refused > 0 && refused < SEEDS);
}

START_TEST(the_time_that_the_machine_was_off_counts_towards_a_handover)
{
    /* The second lies before this clock began. */
    uint64_t off = _i == 0 ? HOUR / 2 : clock_refresh() + 3 * HOUR;
    live_a_life();
    uint64_t moves_until = current->handovers[1].moves_until;
    end(state_close);
    forge_journal(0, off);
    ck_assert(start(OTHER_BOOT));
    apply(COMMON ONE TWO);
    const struct handover *handover = &current->handovers[1];
    if (_i == 0)
        ck_assert_int_le(llabs((long long)(handover->moves_until + off - moves_until)), 2 * SECOND);
    else
        ck_assert(!handover->progress);
    end(state_release);
}

START_TEST(a_record_keeps_its_key_space_and_its_reach)
{
    live_a_life();
    add_record("127.0.0.1:1", "key", (struct missed_record){.space = 7});
    add_record("127.0.0.1:1", "key", (struct missed_record){.space = 7, .everywhere = true});
    observer_commit();
    end(state_release);

    ck_assert(start(BOOT));
    struct missed_record record;
    ck_assert(missed_find(&server_at("127.0.0.1:1")->ledger->missed, "key", 3, &record));
    ck_assert(record.space == 7 && record.everywhere && record.stand_in == 0);
    end(state_release);
}

enum { CHURN_KEYS = 50000 };
static _Atomic bool churn_ends;
static _Atomic unsigned churn_steps;
static bool on_record[CHURN_KEYS];

static void *churn(void *missed)
{
    for (unsigned seed = 1; !churn_ends; churn_steps++) {
        int number = rand_r(&seed) % CHURN_KEYS;
        char key[16];
        size_t length = (size_t)sprintf(key, "%d", number);
        on_record[number] = !on_record[number];
        if (on_record[number])
            missed_add(missed, key, length, (struct missed_record){0}, &(uint32_t){0});
        else
            remove_record(missed, key);
        if (number % 64 == 0)
            observer_commit();
    }
    observer_commit();
    return NULL;
}

START_TEST(records_that_change_during_a_compaction_are_kept)
{
    live_a_life();
    pthread_t thread;
    ck_assert(!pthread_create(&thread, NULL, churn, &server_at("127.0.0.1:1")->ledger->missed));
    while (churn_steps < 4 * CHURN_KEYS)
        ck_assert(recorder_compact(current));
    churn_ends = true;
    pthread_join(thread, NULL);
    end(state_release);

    ck_assert(start(BOOT));
    struct missed *missed = &server_at("127.0.0.1:1")->ledger->missed;
    int wrong = 0;
    for (int number = 0; number < CHURN_KEYS; number++) {
        char key[16];
        size_t length = (size_t)sprintf(key, "%d", number);
        wrong += missed_find(missed, key, length, &(struct missed_record){0}) != on_record[number];
    }
    ck_assert_int_eq(wrong, 0);
    end(state_release);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_version_1_journal_loads_whole);
    tcase_add_test(tests, a_version_1_journal_knows_the_servers_that_left);
    tcase_add_loop_test(tests, what_is_written_today_loads_whole, 0, 2);
    tcase_add_test(tests, every_cut_and_flipped_byte_of_a_closed_journal_is_noticed);
    tcase_add_test(tests, a_torn_tail_loses_only_its_own_write);
    tcase_add_test(tests, nonsense_under_good_checksums_does_no_harm);
    tcase_add_loop_test(tests, the_time_that_the_machine_was_off_counts_towards_a_handover, 0, 2);
    tcase_add_test(tests, a_record_keeps_its_key_space_and_its_reach);
    tcase_add_test(tests, records_that_change_during_a_compaction_are_kept);
}
