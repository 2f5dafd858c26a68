include $(top_srcdir)/build-aux/tests.mk
include $(top_srcdir)/examples/model/model.mk

AM_CPPFLAGS += -I$(top_srcdir)/examples/chat-server $(PCRE2_CFLAGS) $(CRITERION_CFLAGS)
AM_LDFLAGS = -no-install
CHAT_LIBS = $(top_builddir)/examples/chat-server/libchat.la $(LIBMODEL) $(EVGPU_LIBS)

TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(srcdir)/run-test
PYTHON_TESTS = test_answers.py test_requests.py test_folders.py test_serving.py test_real_model.py

# ThreadSanitizer gets the tests that have several threads at work, and only the plain build
# downloads anything.
TESTS = test_serving.py
if !SANITIZER_THREAD
TESTS += test_answers.py test_requests.py test_folders.py
if HAVE_CHAT_SERVER
check_PROGRAMS = direct
if HAVE_CRITERION
check_PROGRAMS += forms
TESTS += forms
endif
endif
if !SANITIZER_ADDRESS
TESTS += test_real_model.py
endif
endif

forms_SOURCES = forms.c
forms_LDADD = $(CHAT_LIBS) $(CRITERION_LIBS)

direct_SOURCES = direct.c
direct_LDADD = $(CHAT_LIBS)
direct_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=evgpu_module_load,--wrap=evgpu_launch \
	-Wl,--wrap=evgpu_graph_new,--wrap=evgpu_launch_graph,--wrap=evgpu_copy_range

EXTRA_DIST += $(PYTHON_TESTS) run-test chatting.py llama_reference.py tiny_llama.py
