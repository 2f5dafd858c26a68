/* Loads and sets up the stand-in CUDA driver in a trial's process. */
#include "measure/stand_in.h"

#include "standin.h"

#include <math.h>
#include <stdio.h>

static const struct standin_controls *controls;

const char *stand_in_prepare(const char *file, const char *options)
{
    static char why[400];

    if (!dlopen(file, RTLD_NOW))
        return dlerror();
    controls = standin();
    if (!controls) {
        snprintf(why, sizeof why, "%s is not the stand-in driver", file);
        return why;
    }
    stand_in_set("races=none");
    stand_in_set(options);
    return NULL;
}

void stand_in_set(const char *options)
{
    if (controls && options)
        controls->set(options);
}

bool stand_in_is_driver(void)
{
    return standin() != NULL;
}

double stand_in_calls(void)
{
    return controls ? (double)controls->count("calls") : NAN;
}

double stand_in_queries(void)
{
    return controls ? (double)(controls->count("cuEventQuery") + controls->count("cuStreamQuery"))
                    : NAN;
}
