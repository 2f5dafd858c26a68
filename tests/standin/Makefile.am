include $(top_srcdir)/build-aux/tests.mk

EXTRA_DIST += cublas.c libcuda.map unmarked.map twin.c

if HAVE_CUDA
AM_CPPFLAGS += $(CUDA_CPPFLAGS)
AM_CFLAGS += -fPIC

# Programs to automake, so that libtool neither renames them nor offers to install them.
noinst_PROGRAMS = lib/libcuda.so.1 unmarked/libcuda.so.1
LDADD = $(DL_LIBS)
LINK_DRIVER = $(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ -Wl,-soname,libcuda.so.1,-z,nodelete

lib_libcuda_so_1_SOURCES = attributes.c calls.c calls.h capture.c context.c copy.c copy_list.c driver.h \
	event.c graph.c image.c \
	launch.c lookup.c memory.c module.c names.c options.c order.c queue.c standin.h stream.c twin.h \
	twins.c variables.c workers.c
lib_libcuda_so_1_SOURCES += library.c library.h
lib_libcuda_so_1_LINK = $(LINK_DRIVER) -Wl,--version-script=$(srcdir)/libcuda.map

# Every CUresult that cuda.h has.
BUILT_SOURCES += codes.inc
CLEANFILES += codes.inc
codes.inc:
	$(AM_V_GEN)echo '#include <cuda.h>' | $(CC) $(CUDA_CPPFLAGS) -E - | \
		sed -nE 's/^ *(CUDA_SUCCESS|CUDA_ERROR_[A-Z0-9_]+) *=.*/NAMED(\1)/p' >$@

# The same without its controls, so that tests take the paths that they would on a real driver.
unmarked_libcuda_so_1_SOURCES = $(lib_libcuda_so_1_SOURCES)
unmarked_libcuda_so_1_LINK = $(LINK_DRIVER) -Wl,--version-script=$(srcdir)/unmarked.map

# With the real one's name, which is also the version of its symbols.
if HAVE_CUBLAS
BLAS = lib/$(CUBLAS_SONAME)
noinst_DATA = $(BLAS)
CLEANFILES += $(BLAS) cublas.o
# Compiled apart, or gcov's files would land in lib/ under names like the library's.
$(BLAS): cublas.c library.h lib/libcuda.so.1
	$(AM_V_CC)$(COMPILE) -c -o cublas.o $<
	$(AM_V_CCLD)$(COMPILE) $(LDFLAGS) -shared -o $@ cublas.o -Llib -l:libcuda.so.1 \
		-Wl,-soname,$(@F),--default-symver,-z,nodelete
endif
endif
