# shellcheck shell=bash disable=SC2154
# Virtual threads of JDK 21 call a peer inside synchronized, each on a monitor of its own, and so keep their carriers.
# Fix: call it outside.
# why: io; Prices\.loadPrice; pinned
# gain: 5.8
# keeps work: yes
conda_forge openjdk=21
built Prices.class Prices.java || javac -d . "$here/Prices.java"
backend
job java Prices "$(either inside outside)"
