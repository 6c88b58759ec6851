#!/bin/sh
# Puts site.conf.new in place, and takes it out again unless nginx accepts it.
set -e
rm -f site.conf.old
test ! -e site.conf || cp -p site.conf site.conf.old
cp -p site.conf.new site.conf.next
mv site.conf.next site.conf
if nginx -t; then
	rm site.conf.new
	exit 0
fi
if test -e site.conf.old; then mv site.conf.old site.conf; else rm site.conf; fi
exit 1
