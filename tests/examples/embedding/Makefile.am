include $(top_srcdir)/build-aux/tests.mk
include $(top_srcdir)/examples/model/model.mk

EXAMPLE = $(top_builddir)/examples/embedding-server
AM_CPPFLAGS += -I$(top_srcdir)/examples/embedding-server $(CRITERION_CFLAGS)
TEST_BODY_CFLAGS = -O0

TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(srcdir)/run-test
PYTHON_TESTS = test_vectors.py test_requests.py test_folders.py test_libraries.py test_serving.py \
	test_real_model.py test_work.py

# ThreadSanitizer gets the tests that have several threads at work, and only the plain build
# downloads anything.
TESTS = test_serving.py
if !SANITIZER_THREAD
TESTS += test_vectors.py test_requests.py test_folders.py test_libraries.py test_work.py
if HAVE_EMBEDDING_SERVER
if HAVE_CRITERION
check_PROGRAMS = forms products
TESTS += forms products
endif
endif
if !SANITIZER_ADDRESS
TESTS += test_real_model.py
endif
endif

forms_SOURCES = forms.c
forms_LDADD = $(EXAMPLE)/libbert.la $(EXAMPLE)/bert.module.o $(CRITERION_LIBS)
products_SOURCES = products.c
products_LDADD = $(LIBMODEL) $(EVGPU_LIBS) $(CRITERION_LIBS)
AM_LDFLAGS = -no-install
AM_TESTS_ENVIRONMENT += export LD_LIBRARY_PATH='$(abs_top_builddir)/tests/standin/lib' \
	EVGPU_STANDIN=hardware=1,races=kernels;

EXTRA_DIST += $(PYTHON_TESTS) run-test reference.py serving.py tiny_model.py
