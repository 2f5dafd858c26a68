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
AM_CPPFLAGS += -DFUZZ_EMBEDDING -I$(top_srcdir)/examples -I$(top_srcdir)/examples/model \
	$(UTF8PROC_CFLAGS)
MODEL_LIBRARY = $(addprefix $(top_builddir)/examples/,embedding-server/libbert.la model/libmodel.la)
MODEL_PARSERS = $(patsubst %,$(top_srcdir)/examples/model/%.c,api folder plan safetensors) \
	$(patsubst %,$(top_srcdir)/examples/embedding-server/%.c,layout model openai tokenizer vocabulary)
if HAVE_CHAT_SERVER
TARGET_FILES += chat.c
TARGET_LIBS += $(PCRE2_LIBS)
AM_CPPFLAGS += -DFUZZ_CHAT $(PCRE2_CFLAGS)
endif
endif
PARSERS = backend/cuda/image.c backend/registry.c base/machine.c base/trace.c
if HAVE_UCX
TARGET_FILES += peer_control.c peer_messages.c
TARGET_LIBS += $(filter-out -luc%,$(UCX_LIBS))
AM_CPPFLAGS += $(UCX_CFLAGS)
PARSERS += ucx/address.c ucx/control.c ucx/exchange.c ucx/fragment.c ucx/transfer.c
endif

# The parsers are compiled again, by clang, to guide libFuzzer. The static libraries, in which they
# are not hidden, give only what they refer to.
FUZZED = $(addprefix tests/fuzz/,$(TARGET_FILES)) $(addprefix src/,$(PARSERS)) \
	$(MODEL_PARSERS:$(top_srcdir)/%=%)
FUZZ_FLAGS = -g1 -O1 -pthread -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all

objects/%.o: $(top_srcdir)/%.c
	@$(MKDIR_P) $(@D)
	$(AM_V_GEN)$(CLANG) -std=gnu11 $(FUZZ_FLAGS) $(DEFS) -I$(top_builddir) $(AM_CPPFLAGS) \
		$(CPPFLAGS) -Wall -MMD -MP -c -o $@ $<
-include $(wildcard $(FUZZED:%.c=objects/%.d))

fuzzer: $(FUZZED:%.c=objects/%.o) $(MODEL_LIBRARY) $(LIBEVGPU)
	$(AM_V_GEN)$(LIBTOOL) --silent --tag=CC --mode=link $(CLANG) -static -no-install \
		$(FUZZ_FLAGS) -o $@ $^ $(TARGET_LIBS)

if HAVE_LIBFUZZER
check_SCRIPTS = fuzzer
endif
CLEANFILES += fuzzer

clean-local:
	rm -rf corpus objects

TEST_EXTENSIONS = .test .py
PY_LOG_COMPILER = $(PYTHON)
TESTS =
# The fuzzer has sanitizers of its own, and cannot link with other instrumented code.
if !SANITIZER_ANY
if !COVERAGE
TESTS += fuzz.test
endif
endif
if !SANITIZER_THREAD
if HAVE_PYTHON
TESTS += test_command_lines.py
endif
endif
TEST_LOG_DRIVER = $(TAP_DRIVER)
EXTRA_DIST += fuzz.test test_command_lines.py $(notdir $(wildcard $(srcdir)/*.[ch]))
