/* A report's JSON, which the program makes with the library that it has. Each function takes over
 * the values that it is given. */
#ifndef BENCH_JSON_H
#define BENCH_JSON_H

#include <stdbool.h>
#include <stdio.h>

typedef struct json_t json_t;

/* NULL, and a number that is not finite, give null. */
json_t *report_text(const char *text);
json_t *report_number(double number);
json_t *report_flag(bool flag);
json_t *report_list(void);
json_t *report_empty_object(void);
void report_append(json_t *list, json_t *value);
void report_set(json_t *object, const char *key, json_t *value);
/* False, with errno, if it could not be written. */
bool report_dump(json_t *value, FILE *file);

#endif
