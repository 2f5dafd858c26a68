/* Loads the module that evgpu-compile made of bert.cu, with this processor's tuned forms in it. */
#include "kernels.h"

#include "forms.h"
#include "tuned.h"

extern const struct evgpu_module_desc bert_module;

int kernels_load(struct kernels *kernels, struct evgpu_device *device)
{
    const struct tuned_forms *tuned = BEST_FORMS(tuned_);
    const struct wanted_kernel all[] = {{"gather", &kernels->gather, NULL},
                                        {"layer_norm", &kernels->layer_norm, tuned->layer_norm},
                                        {"attend", &kernels->attend, tuned->attend},
                                        {"pool", &kernels->pool, NULL},
                                        {"normalize", &kernels->normalize, NULL},
                                        {0}};

    return forms_load(device, &bert_module, all);
}
