#include "cli/remote.h"

#include <ctype.h>
#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "net/address.h"

enum { CONNECT_SECONDS = 5, ANSWER_SECONDS = 10, ANSWER_MAX = 64 << 20, TOKEN_MAX = 4096 };
enum { HTTP_STATUS_OK = 200, HTTP_STATUS_UNAUTHORIZED = 401 };

struct transfer {
    struct remote *remote;
    const struct remote_reader *reader; /* or NULL */
    struct evbuffer *body;
    bool ended; /* by the reader */
    bool garbled;
};

static bool load_token(struct remote *remote)
{
    char token[TOKEN_MAX + 1];
    FILE *file = fopen(remote->token_file, "re");
    size_t length = file ? fread(token, 1, TOKEN_MAX, file) : 0;
    int error = !file || ferror(file) ? errno : 0;
    if (file)
        fclose(file);
    if (error) {
        fprintf(stderr, "mcring: cannot read the --token-file: %s\n", strerror(error));
        return false;
    }
    bool is_word = length < TOKEN_MAX;
    while (length > 0 && (token[length - 1] == '\n' || token[length - 1] == '\r'))
        length--;
    for (size_t i = 0; i < length; i++)
        is_word &= isgraph((unsigned char)token[i]) != 0;
    if (!is_word || length == 0) {
        fputs("mcring: the --token-file must hold one word: the token\n", stderr);
        return false;
    }
    token[length] = '\0';
    curl_easy_setopt(remote->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(remote->curl, CURLOPT_XOAUTH2_BEARER, token);
    return true;
}

static bool skip_prefix(const char **text, const char *prefix)
{
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

/* Returns NULL, or what is wrong. */
static const char *parse_name(struct remote *remote, struct address *address)
{
    const char *rest = remote->name;
    remote->tls = skip_prefix(&rest, "https://") || remote->ca;
    if (skip_prefix(&rest, "http://") && remote->tls)
        return "with TLS, it cannot start with http://";
    size_t length = strlen(rest);
    char *text = allocated(strndup(rest, length - (length > 1 && rest[length - 1] == '/')));
    const char *problem = address_parse(address, text);
    /* The default would be that of the clients' port. */
    if (!problem && address->port && (!strchr(text, ':') || text[strlen(text) - 1] == ']'))
        problem = "it needs its port, as in 127.0.0.1:9150";
    free(text);
    return problem;
}

/* Takes any operand that follows the options. Returns an exit status, and prints any error. */
static int prepare(struct remote *remote, int argc, char **argv)
{
    if (argc - optind > 1)
        return cli_usage_error("%s takes one ADMIN: the address of the proxy's admin port",
                               argv[0]);
    remote->name = optind < argc ? argv[optind] : DEFAULT_ADMIN;
    struct address address;
    const char *problem = parse_name(remote, &address);
    if (problem)
        return cli_usage_error("ADMIN is not valid: %s", problem);
    if (remote->ca && access(remote->ca, R_OK) != 0) {
        fprintf(stderr, "mcring: cannot read the --ca file: %s\n", strerror(errno));
        return STATUS_FAILURE;
    }

    remote->origin = xasprintf("%s://%s", remote->tls ? "https" : "http",
                               address.port ? address.text : "localhost");
    CURL *curl = allocated(curl_global_init(CURL_GLOBAL_DEFAULT) ? NULL : curl_easy_init());
    remote->curl = curl;
    curl_easy_setopt(curl, CURLOPT_PROXY, "");    /* the token is not for $http_proxy */
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L); /* so a closed pipe ends the program quietly */
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    if (!address.port)
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, address.host);
    if (remote->ca) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, remote->ca);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    return !remote->token_file || load_token(remote) ? STATUS_SUCCESS : STATUS_FAILURE;
}

int remote_run(int argc, char **argv, const struct option own[REMOTE_OPTIONS_MAX],
               int (*run)(struct remote *remote))
{
    struct remote remote = {0};
    const struct option options[] = {{.name = "token-file", required_argument},
                                     {.name = "ca", required_argument},
                                     own[0],
                                     own[1],
                                     {0}};
    const char **values[] = {&remote.token_file, &remote.ca, &remote.options[0],
                             &remote.options[1]};
    for (int result, index; (result = getopt_long(argc, argv, ":", options, &index)) != -1;) {
        if (result != 0)
            return cli_option_error(result, argv);
        *values[index] = optarg ? optarg : "";
    }
    terminal_start();
    int status = prepare(&remote, argc, argv);
    if (status == STATUS_SUCCESS)
        status = run(&remote);
    curl_easy_cleanup(remote.curl);
    curl_global_cleanup();
    free(remote.origin);
    free(remote.error);
    return status;
}

static void pass_on_lines(struct transfer *transfer)
{
    json_t *objects = json_array();
    size_t length;
    for (char *line; (line = evbuffer_readln(transfer->body, &length, EVBUFFER_EOL_LF));) {
        json_t *object = json_loadb(line, length, JSON_ALLOW_NUL, NULL);
        transfer->garbled |= !object;
        json_array_append_new(objects, object);
        free(line);
    }
    transfer->ended = !transfer->reader->on_objects(objects);
    json_decref(objects);
}

static bool is_streaming(const struct transfer *transfer)
{
    struct remote *remote = transfer->remote;
    curl_easy_getinfo(remote->curl, CURLINFO_RESPONSE_CODE, &remote->status);
    return transfer->reader && remote->status == HTTP_STATUS_OK;
}

static size_t on_header(char *line, size_t unit, size_t count, void *context)
{
    struct transfer *transfer = context;
    if (*line == '\r' && is_streaming(transfer))
        transfer->reader->on_begin();
    return unit * count;
}

static size_t on_data(char *data, size_t unit, size_t count, void *context)
{
    struct transfer *transfer = context;
    evbuffer_add(transfer->body, data, unit * count);
    if (is_streaming(transfer))
        pass_on_lines(transfer);
    transfer->garbled |= evbuffer_get_length(transfer->body) > ANSWER_MAX;
    return transfer->ended || transfer->garbled ? 0 : unit * count;
}

/* Frees `message`. */
static void set_error(struct remote *remote, char *message)
{
    free(remote->error);
    remote->error = terminal_text(message);
    free(message);
}

static void note_stranger(struct remote *remote)
{
    set_error(remote,
              xasprintf("%s is not the admin port of an mcring of this release", remote->name));
}

static void note_failure(const struct transfer *transfer, CURLcode code, const char *detail)
{
    struct remote *remote = transfer->remote;
    if (transfer->garbled || code == CURLE_UNSUPPORTED_PROTOCOL) {
        note_stranger(remote);
    } else if (is_streaming(transfer)) {
        set_error(remote, xasprintf("the connection to %s is lost", remote->name));
    } else if (code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR) {
        set_error(remote, xasprintf("%s hangs up without an answer: is it the admin port%s?",
                                    remote->name, remote->tls ? "" : ", and does it need --ca"));
    } else {
        long error = 0;
        curl_easy_getinfo(remote->curl, CURLINFO_OS_ERRNO, &error);
        const char *cause = code == CURLE_COULDNT_CONNECT && error ? strerror((int)error)
                            : *detail                              ? detail
                                                                   : curl_easy_strerror(code);
        set_error(remote, xasprintf("cannot reach %s: %s", remote->name, cause));
    }
}

static void note_refusal(struct remote *remote, const char *route, const json_t *answer)
{
    const char *cause = text_in(answer, "error");
    if (remote->status == HTTP_STATUS_UNAUTHORIZED && !remote->token_file &&
        !json_is_false(json_object_get(answer, "token_is_set")))
        cause = "it needs the admin token: give --token-file";
    if (cause)
        set_error(remote, xasprintf("%s refuses %.*s: %s", remote->name, (int)strcspn(route, "?"),
                                    route, cause));
    else
        note_stranger(remote);
}

/* Returns what is left of a body that came with 200, as JSON; or else NULL, with `error` set. */
static json_t *perform(struct transfer *transfer, const char *route)
{
    struct remote *remote = transfer->remote;
    CURL *curl = remote->curl;
    char detail[CURL_ERROR_SIZE] = "";
    char *url = xasprintf("%s%s", remote->origin, route);
    transfer->body = allocated(evbuffer_new());
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, transfer->reader ? 0L : (long)ANSWER_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    free(url);

    json_t *answer = json_loadb((const char *)evbuffer_pullup(transfer->body, -1),
                                evbuffer_get_length(transfer->body), JSON_ALLOW_NUL, NULL);
    evbuffer_free(transfer->body);
    if (is_streaming(transfer) || code != CURLE_OK)
        note_failure(transfer, code, detail);
    else if (remote->status != HTTP_STATUS_OK || !answer)
        note_refusal(remote, route, answer);
    else
        return answer;
    json_decref(answer);
    return NULL;
}

json_t *remote_get(struct remote *remote, const char *route, const char *field)
{
    json_t *answer = perform(&(struct transfer){.remote = remote}, route);
    if (!answer || json_object_get(answer, field))
        return answer;
    json_decref(answer);
    note_stranger(remote);
    return NULL;
}

bool remote_follow(struct remote *remote, const char *route, const struct remote_reader *reader)
{
    struct transfer transfer = {.remote = remote, .reader = reader};
    json_decref(perform(&transfer, route));
    return transfer.ended;
}

int remote_fail(const struct remote *remote)
{
    fprintf(stderr, "mcring: %s\n", remote->error);
    return STATUS_FAILURE;
}
