#include "names.h"

#include <string.h>

#include "backend/aliases.h"
#include "dns/dns.h"
#include "faults.h"
#include "globals.h"
#include "setup.h"

static bool resolve(const struct address *address, struct endpoint *endpoint)
{
    struct sockaddr_in found = machine_address(fault_named_machine(process_current()));
    *endpoint = (struct endpoint){.length = sizeof found};
    memcpy(&endpoint->storage, &found, sizeof found);
    return strcmp(address->host, SERVER_NAME) == 0;
}

void names_start(void)
{
    servers_set_resolver(resolve);
}

void names_refresh(const struct snapshot *snapshot)
{
    struct endpoint endpoint;
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (resolve(&snapshot->servers[i]->address, &endpoint) &&
            !endpoint_equals(&endpoint, &snapshot->servers[i]->name.answer))
            server_set_answer(snapshot->servers[i], &endpoint);
    aliases_review();
}

struct layout *dns_build_layout(struct config *config)
{
    return layout_build(config, NULL);
}

void dns_follow(const struct snapshot *snapshot)
{
    names_refresh(snapshot);
}

struct discovery dns_discover(const struct discover *source, uint64_t since)
{
    (void)source, (void)since;
    return (struct discovery){0};
}
