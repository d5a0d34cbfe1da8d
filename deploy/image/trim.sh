#!/bin/sh
# Deletes from a virtual environment what a server never uses.
set -eu
cd "$1"/lib/python3*/site-packages

find . -type d -name tests -prune -exec rm -r {} +
rm -rf onnx/backend/test onnx/test
rm -rf onnxruntime/datasets onnxruntime/transformers/models
# The C library: the Python module has its own copy of that code.
rm -f onnxruntime/capi/libonnxruntime.so*
find . -type f \( -name '*.[ach]' -o -name '*.cc' -o -name '*.cpp' -o -name '*.pyx' \) -delete
