# The man pages, which pages.awk makes from whatever headers there are.
PUBLIC = $(sort $(wildcard $(addprefix $(abs_top_srcdir)/include/evgpu/,*.h *.hpp)))

all-local: pages.stamp

pages.stamp: pages.awk $(PUBLIC) Makefile
	$(AM_V_GEN)rm -rf man3 man7 && mkdir man3 man7
	$(AM_V_at)$(AWK) -v version=$(VERSION) -f $(srcdir)/pages.awk $(PUBLIC)
	$(AM_V_at)touch $@

install-data-local: pages.stamp
	for section in man3 man7; do \
		$(MKDIR_P) '$(DESTDIR)$(mandir)'/$$section && \
		$(INSTALL_DATA) $$section/* '$(DESTDIR)$(mandir)'/$$section || exit; \
	done

uninstall-local: pages.stamp
	for page in man3/* man7/*; do rm -f '$(DESTDIR)$(mandir)'/$$page; done

clean-local:
	rm -rf man3 man7 pages.stamp

EXTRA_DIST = pages.awk
