# shellcheck shell=bash disable=SC2154
# A pool of threads signs tokens with one shared RSA Signature, in a synchronized method. Fix: a signer for each thread.
# why: lock; Signer\.sign
# gain: 1.55
# keeps work: yes
debian default-jdk-headless
built Tokens.class Tokens.java || javac -d . "$here/Tokens.java"
job java Tokens "$(either shared own)"
