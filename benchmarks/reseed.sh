#!/bin/sh
# The tests that use sampler output, under ten other seeds. Arguments go to pytest.
# The first round runs every test, and notes which of them use draws.
status=0
python -m pytest -q --reseed 0 "$@" || status=1
for shift in 1 2 3 4 5 6 7 8 9 10; do
    echo "--reseed $shift"
    python -m pytest -q --sampled --reseed "$shift" "$@" || status=1
done
exit $status
