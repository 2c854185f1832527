# shellcheck shell=bash disable=SC2154
# primesieve counts primes on two threads that share nothing. A control: there is nothing to fix.
# scale: none
debian primesieve-bin
job primesieve --quiet --threads=2 3e10
