# shellcheck shell=bash disable=SC2154
# Virtual threads fill a bounded queue, whose one consumer sleeps after each batch. Fix: it blocks on the queue.
# why: sleep; Ingest\.dispatch
# gain: 4.4
# keeps work: yes
conda_forge openjdk=21
built Ingest.class Ingest.java || javac -d . "$here/Ingest.java"
job java Ingest "$(either poll block)"
