#!/bin/sh
# Packs the release build of the command, with its manual, into dist/.
set -eu
cd "$(dirname "$0")/.."

target=$(cargo metadata --no-deps --format-version=1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
version=$("$target/release/millrace" --version | cut -d ' ' -f 2)
name=millrace-$version-$(rustc -vV | sed -n 's/^host: //p')

rm -rf dist
mkdir -p "dist/$name"
cp -R "$target/release/millrace" README.md CHANGELOG.md docs "dist/$name"
tar -czf "dist/$name.tar.gz" -C dist "$name"
rm -r "dist/$name"
echo "dist/$name.tar.gz"
