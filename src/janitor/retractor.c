#include "janitor/retractor.h"

#include <stdlib.h>

#include "cluster/copies.h"
#include "job/runner.h"
#include "job/write.h"

enum { JOBS_MAX = 256 };

static _Thread_local unsigned jobs;

static void on_deleted(void *context, struct job_result *result)
{
    (void)context, (void)result;
    jobs--;
    copies_note_deleted();
    retractor_tend();
}

/* As a client would. Records would do too, but full records are often what lost the keys. */
void retractor_tend(void)
{
    for (struct copied_key *copied;
         current_view && jobs < JOBS_MAX && (copied = copies_take_condemned()); free(copied)) {
        struct command command = command_make(VERB_MD, copied->key, copied->length, "");
        command.space = copied->space;
        jobs++;
        job_start(&(struct job_order){
            .command = &command, .first = write_begin, .exclusive = true, .done = on_deleted});
    }
}
