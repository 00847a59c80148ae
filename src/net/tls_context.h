/*
 * OpenSSL contexts: the certificates, key and protocol limits that connections share. Any thread.
 */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>

enum tls_role { TLS_ACCEPTS, TLS_CONNECTS };

/* TLS 1.2 or later. One that connects always verifies its peer. */
SSL_CTX *tls_context_new(enum tls_role role);

/* These two take NULL as well. */
SSL_CTX *tls_context_retain(SSL_CTX *context);
void tls_context_release(SSL_CTX *context);

/*
 * Each of these takes the text of a PEM file. It returns NULL, or a phrase for the caller to free
 * that says what is wrong with the file and quotes nothing of it.
 */

/* The certificate to show, and then those that lead to its authority. */
char *tls_context_use_chain(SSL_CTX *context, const char *pem);

/* After the chain. */
char *tls_context_use_key(SSL_CTX *context, const char *pem);

/* Peers must show a certificate that one of these vouches for. NULL stands for the system's. */
char *tls_context_trust(SSL_CTX *context, const char *pem);

/* Whether peers must show a certificate. False for NULL. */
bool tls_context_verifies(const SSL_CTX *context);

/* Why OpenSSL has just failed on this thread. Empties its queue of errors. */
const char *tls_take_error(void);
