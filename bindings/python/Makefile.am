# The Python package, laid out in the build folder for the tests and the GPU kit, and linked to this
# build's library. What pip installs is built by setup.py.
include $(top_srcdir)/build-aux/common.mk

PACKAGE_FILES = evgpu/__init__.py evgpu/_core.pyi evgpu/_cuda.py evgpu/_device.py \
	evgpu/_foreign.py evgpu/_kernels.py evgpu/_peering.py evgpu/_bench.pyi evgpu/bench.py evgpu/py.typed
EXTRA_DIST += $(PACKAGE_FILES) MANIFEST.in core/exports.map pyproject.toml setup.py

if HAVE_PYTHON_PACKAGE
AM_CPPFLAGS += $(PYTHON_CPPFLAGS) -I$(top_srcdir)/bench
AM_CFLAGS += -fvisibility=hidden

# -rpath makes libtool build a shared object although it is never installed.
noinst_LTLIBRARIES = core.la bench.la
core_la_SOURCES = core/core.h core/py_batcher.c core/py_buffer.c core/py_call.c core/py_chain.c \
	core/py_convert.c core/py_copy.c core/py_device.c core/py_export.c core/py_handle.c \
	core/py_init.c core/py_job.c core/py_kernel.c core/py_operand.c core/py_peer.c \
	core/py_table.c core/py_threads.c peers/calls.h
core_la_LIBADD = $(LIBEVGPU) -lm
core_la_LDFLAGS = -module -avoid-version -rpath $(abs_builddir)
bench_la_SOURCES = bench/py_bench.c
bench_la_LIBADD = $(top_builddir)/bench/libload.la
bench_la_LDFLAGS = $(core_la_LDFLAGS) -export-symbols-regex '^PyInit_'

all-local: package/evgpu/_core.abi3.so $(PEERS_MODULE)

if HAVE_UCX
noinst_LTLIBRARIES += peers.la
peers_la_SOURCES = peers/py_peers.c
peers_la_LIBADD = $(LIBEVGPU_UCX)
peers_la_LDFLAGS = $(core_la_LDFLAGS)
PEERS_MODULE = package/evgpu/_peers.abi3.so

$(PEERS_MODULE): peers.la
	$(AM_V_GEN)$(MKDIR_P) package/evgpu && cp -f --remove-destination .libs/peers.so $@
endif

package/evgpu/_core.abi3.so: core.la bench.la Makefile
	$(AM_V_GEN)$(MKDIR_P) package/evgpu && \
	ln -sfn $(abs_top_srcdir)/src/compile package/evgpu/_compile && \
	ln -sf $(addprefix $(abs_srcdir)/,$(PACKAGE_FILES)) package/evgpu && \
	cp -f --remove-destination .libs/bench.so package/evgpu/_bench.abi3.so && \
	cp -f --remove-destination .libs/core.so $@

clean-local:
	rm -rf package
endif
