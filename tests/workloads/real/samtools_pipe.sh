# shellcheck shell=bash disable=SC2154
# samtools filters reads into a pipe, and compresses them only for the next stage to unpack. Fix: -u in place of -b.
# why: producer; samtools; deflate|bgzf
# gain: 4.5
# keeps work: no
debian samtools
if [[ ! -f reads.bam ]]; then
    awk 'BEGIN {
        srand(1)
        for (i = 0; i < 200000; i++) {
            genome = genome substr("ACGT", 1 + int(rand() * 4), 1)
            scores = scores substr("FFFFF:,#", 1 + int(rand() * 8), 1)
        }
        print "@SQ\tSN:chr1\tLN:200000"
        for (i = 0; i < 300000; i++) {
            at = 1 + int(rand() * 199000)
            printf "read%d\t0\tchr1\t%d\t%d\t150M\t*\t0\t0\t%s\t%s\n", i, at, rand() * 60,
                substr(genome, at, 150), substr(scores, 1 + int(rand() * 199000), 150)
        }
    }' | samtools view -u -o reads.part -
    mv reads.part reads.bam
fi
job bash -o pipefail -c "samtools view -q 5 $(either -b -u) reads.bam | samtools stats -"
