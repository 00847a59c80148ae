/*
 * What is promised after a write that got an error, or no answer, or was sent with noreply. Its own
 * proxy hides the old value at once. For the others that goes within two seconds of any proxy
 * reaching the server, provided that the writer reached some other server and lived for another
 * second. The write itself may land until then.
 */
#pragma once

/* Before the verdict: gives each operation its `settled` and `is_told`. */
void errors_settle(void);
