include $(top_srcdir)/build-aux/tests.mk

AM_CPPFLAGS += -I$(top_srcdir)/src $(JANSSON_CFLAGS)

TARGET_FILES = fuzz.c device_name.c quota.c
if HAVE_CUDA
TARGET_FILES += image.c
endif
if HAVE_JANSSON
TARGET_FILES += json.c
endif
TARGET_LIBS = $(JANSSON_LIBS)
if HAVE_LIBEVENT_HTTP
TARGET_FILES += http.c
TARGET_LIBS += $(LIBEVENT_HTTP_LIBS)
AM_CPPFLAGS += -DFUZZ_HTTP -I$(top_srcdir)/examples $(LIBEVENT_HTTP_CFLAGS)
endif
if HAVE_THUMBNAIL_SERVER
TARGET_FILES += photo.c
TARGET_LIBS += $(LIBEXIF_LIBS)
AM_CPPFLAGS += -DFUZZ_PHOTO -I$(top_srcdir)/examples $(LIBEXIF_CFLAGS)
endif
if HAVE_EMBEDDING_SERVER
TARGET_FILES += model.c openai.c
TARGET_LIBS += $(UTF8PROC_LIBS) $(LIBEVENT_LIBS) -lm
AM_CPPFLAGS += -DFUZZ_EMBEDDING -I$(top_srcdir)/examples $(UTF8PROC_CFLAGS)
MODEL_LIBRARY = $(top_builddir)/examples/embedding-server/libmodel.la
MODEL_PARSERS = $(patsubst %,$(top_srcdir)/examples/embedding-server/%.c,folder layout model \
	openai safetensors tokenizer vocabulary)
endif
PARSERS = backend/cuda/image.c backend/registry.c base/machine.c base/trace.c

# The static library, because the parsers are not exported.
check_PROGRAMS = seeded
seeded_SOURCES = seeded.c fuzz.h $(TARGET_FILES)
seeded_LDADD = $(MODEL_LIBRARY) $(LIBEVGPU) $(TARGET_LIBS)
seeded_LDFLAGS = -no-install -static

# The parsers are compiled again, to guide libFuzzer; the archive gives only what they refer to.
guided: $(TARGET_FILES) $(addprefix $(top_srcdir)/src/,$(PARSERS)) $(MODEL_PARSERS) fuzz.h
	$(AM_V_GEN)clang -std=gnu11 -g -O1 -fsanitize=fuzzer,address,undefined \
		-fno-sanitize-recover=all $(DEFS) $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(CPPFLAGS) -o $@ \
		$(filter %.c,$^) $(top_builddir)/src/.libs/libevgpu.a $(TARGET_LIBS) $(DL_LIBS)
CLEANFILES += guided

clean-local:
	rm -rf corpus

TEST_EXTENSIONS = .test .py
PY_LOG_COMPILER = $(PYTHON)
# The parsers run on one thread, so ThreadSanitizer would add nothing.
if !SANITIZER_THREAD
TESTS = fuzz.test
if HAVE_PYTHON
TESTS += test_command_lines.py
endif
endif
TEST_LOG_DRIVER = $(TAP_DRIVER)
EXTRA_DIST += fuzz.test test_command_lines.py
