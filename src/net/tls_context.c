#include "net/tls_context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"

/* Only TLS 1.2 clients that take no ticket need a place in the cache. */
enum { SESSIONS_CACHED = 1024 };

typedef STACK_OF(X509) certificates;

/* A resumed session skips the check of the certificate, and under TLS 1.3 earns a new ticket. */
static SSL_TICKET_RETURN vet_ticket(SSL *ssl, SSL_SESSION *session, const unsigned char *key_name,
                                    size_t key_name_length, SSL_TICKET_STATUS status, void *context)
{
    (void)ssl, (void)key_name, (void)key_name_length, (void)context;
    if (status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    const X509 *certificate = SSL_SESSION_get0_peer(session);
    if (certificate && X509_cmp_current_time(X509_get0_notAfter(certificate)) <= 0)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

SSL_CTX *tls_context_new(enum tls_role role)
{
    bool accepts = role == TLS_ACCEPTS;
    SSL_CTX *context = allocated(SSL_CTX_new(accepts ? TLS_server_method() : TLS_client_method()));
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
    /* Every message states its own length, so one that is cut short is noticed without an alert. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_NO_AUTO_CHAIN);
    X509_VERIFY_PARAM *rules = SSL_CTX_get0_param(context);
    X509_VERIFY_PARAM_set_flags(rules, X509_V_FLAG_PARTIAL_CHAIN);
    X509_VERIFY_PARAM_set_hostflags(rules, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (accepts) {
        static const unsigned char name[] = "mcring";
        SSL_CTX_set_session_id_context(context, name, sizeof name);
        SSL_CTX_sess_set_cache_size(context, SESSIONS_CACHED);
        SSL_CTX_set_num_tickets(context, 1);
        SSL_CTX_set_session_ticket_cb(context, NULL, vet_ticket, NULL);
    } else {
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    }
    return context;
}

SSL_CTX *tls_context_retain(SSL_CTX *context)
{
    if (context)
        SSL_CTX_up_ref(context);
    return context;
}

void tls_context_release(SSL_CTX *context)
{
    SSL_CTX_free(context);
}

bool tls_context_verifies(const SSL_CTX *context)
{
    return context && SSL_CTX_get_verify_mode(context) & SSL_VERIFY_PEER;
}

const char *tls_take_error(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "unknown error";
}

/* Without this, OpenSSL would ask on the terminal, and wait. */
// NOLINTNEXTLINE(readability-non-const-parameter): OpenSSL sets the signature
static int refuse_passphrase(char *buffer, int size, int writing, void *asked)
{
    (void)buffer, (void)size, (void)writing;
    *(bool *)asked = true;
    return -1;
}

/* The caller frees `*list`, even after a problem. */
static char *read_certificates(const char *pem, certificates **list)
{
    BIO *input = allocated(BIO_new_mem_buf(pem, -1));
    *list = allocated(sk_X509_new_null());
    ERR_clear_error();
    bool asked;
    for (X509 *next; (next = PEM_read_bio_X509_AUX(input, NULL, refuse_passphrase, &asked));)
        sk_X509_push(*list, next);
    BIO_free(input);
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return xasprintf("holds a damaged certificate: %s", tls_take_error());
    ERR_clear_error();
    return sk_X509_num(*list) > 0 ? NULL : xstrdup("holds no certificate in PEM form");
}

static char *check_dates(const X509 *certificate)
{
    const ASN1_TIME *start = X509_get0_notBefore(certificate);
    const ASN1_TIME *end = X509_get0_notAfter(certificate);
    bool early = X509_cmp_current_time(start) > 0;
    if (!early && X509_cmp_current_time(end) > 0)
        return NULL;
    struct tm when = {0};
    char date[sizeof "2000-01-01 00:00:00 UTC"] = "";
    ASN1_TIME_to_tm(early ? start : end, &when);
    strftime(date, sizeof date, "%F %T UTC", &when);
    return early ? xasprintf("holds a certificate that is not valid until %s", date)
                 : xasprintf("holds a certificate that expired on %s: renew it", date);
}

char *tls_context_use_chain(SSL_CTX *context, const char *pem)
{
    certificates *chain;
    char *problem = read_certificates(pem, &chain);
    for (int i = 0; !problem && i < sk_X509_num(chain); i++) {
        X509 *certificate = sk_X509_value(chain, i);
        problem = check_dates(certificate);
        if (!problem && !(i == 0 ? SSL_CTX_use_certificate(context, certificate)
                                 : SSL_CTX_add1_chain_cert(context, certificate)))
            problem = xasprintf("cannot be used: %s", tls_take_error());
    }
    sk_X509_pop_free(chain, X509_free);
    return problem;
}

char *tls_context_use_key(SSL_CTX *context, const char *pem)
{
    BIO *input = allocated(BIO_new_mem_buf(pem, -1));
    bool asked = false;
    EVP_PKEY *key = PEM_read_bio_PrivateKey(input, NULL, refuse_passphrase, &asked);
    BIO_free(input);
    const char *problem = NULL;
    if (!key)
        problem = asked ? "has a passphrase: `openssl pkey` writes a copy without one"
                        : "holds no private key in PEM form";
    else if (!X509_check_private_key(SSL_CTX_get0_certificate(context), key) ||
             !SSL_CTX_use_PrivateKey(context, key))
        problem = "is not the key of the first certificate in tls_cert";
    EVP_PKEY_free(key);
    ERR_clear_error();
    return problem ? xstrdup(problem) : NULL;
}

char *tls_context_trust(SSL_CTX *context, const char *pem)
{
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    if (!pem) {
        SSL_CTX_set_default_verify_paths(context);
        return NULL;
    }
    certificates *list;
    char *problem = read_certificates(pem, &list);
    /* A bundle may well keep an authority that has expired, beside its successor. */
    char *outdated = NULL;
    bool has_current = false;
    for (int i = 0; !problem && i < sk_X509_num(list); i++) {
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), sk_X509_value(list, i));
        if (!has_current) {
            free(outdated);
            outdated = check_dates(sk_X509_value(list, i));
            has_current = !outdated;
        }
    }
    sk_X509_pop_free(list, X509_free);
    return problem ? problem : outdated;
}
