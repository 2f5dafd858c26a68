# libtool compiles each file twice, for the shared library and for the archive. Both are position
# independent here, and the archive takes the first object if there is no second.
if SHARED_LIBRARY
%.lo: LIBTOOLFLAGS += --tag=disable-static
endif
