/* Finds the JPEG in a request's body. Any thread. */
#ifndef UPLOAD_H
#define UPLOAD_H

#include <stddef.h>
#include <stdint.h>

/* Narrows a body that is a form to its one JPEG. Returns NULL if what is left is a JPEG, and
 * otherwise a sentence on what the body is. */
const char *upload_find_jpeg(const uint8_t **body, size_t *size);

#endif
