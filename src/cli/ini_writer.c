#include "cli/ini_writer.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/builder.h"
#include "config/values.h"

void ini_start(struct ini_writer *writer, const char *path, struct config_report *report)
{
    *writer = (struct ini_writer){0};
    writer->out = allocated(open_memstream(&writer->text, &writer->length));
    builder_start(&writer->draft, path, report);
}

void ini_heading(struct ini_writer *writer, const char *word, const char *name)
{
    char *quoted = value_quote(name);
    char *heading = xasprintf("%s%s%s", word, *name ? " " : "", quoted);
    fprintf(writer->out, "\n[%s]\n", heading);
    builder_open_section(&writer->draft, heading);
    free(heading);
    free(quoted);
}

void ini_set(struct ini_writer *writer, const char *name, const char *value)
{
    fprintf(writer->out, "%s = %s\n", name, value);
    builder_set(&writer->draft, name, value);
}

void ini_set_and_free(struct ini_writer *writer, const char *name, char *value)
{
    ini_set(writer, name, value);
    free(value);
}

char *ini_finish(struct ini_writer *writer, const char *what)
{
    fclose(writer->out);
    bool translated = !writer->draft.source.error_count;
    struct config *config = builder_finish(&writer->draft);
    if (config) {
        config_release(config);
        return writer->text;
    }
    if (translated)
        report_error(&writer->draft.source, 0,
                     "the %s cannot be imported as it stands; note that a change to its servers "
                     "or weights moves keys",
                     what);
    free(writer->text);
    return NULL;
}
