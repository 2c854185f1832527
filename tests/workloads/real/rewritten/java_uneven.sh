# shellcheck shell=bash disable=SC2154
# Each album of thumbnails is one task, and each batch has one album that is far larger. Fix: a task for each picture.
# why: imbalance; Thumbs\.encode
# gain: 1.7
# keeps work: yes
conda_forge openjdk=21
built Thumbs.class Thumbs.java || javac -d . "$here/Thumbs.java"
job java Thumbs "$(either albums pictures)"
