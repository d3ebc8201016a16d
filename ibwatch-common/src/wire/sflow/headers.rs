//! The fixed parts of a datagram, its samples and their records (sflow.org: `sflow_version_5.txt`,
//! `sflow_drops.txt` and `draft_sflow_pfc.txt`).

headers! {
    /// It follows the version and the agent's address.
    DatagramHeader("sFlow", 16) {
        sub_agent: u32 = 0, 32;
        sequence: u32 = 32, 32;
        uptime_ms: u32 = 64, 32;
        samples: u32 = 96, 32;
    }

    /// In its expanded form. The data source is a class and an index.
    FlowSample("sFlow sample", 44) {
        sequence: u32 = 0, 32;
        class: u32 = 32, 32;
        index: u32 = 64, 32;
        sampling_rate: u32 = 96, 32;
        pool: u32 = 128, 32;
        /// Samples that the agent could not take, since its start.
        lost: u32 = 160, 32;
        input_format: u32 = 192, 32;
        input: u32 = 224, 32;
        output_format: u32 = 256, 32;
        output: u32 = 288, 32;
        records: u32 = 320, 32;
    }

    CompactFlowSample("sFlow compact sample", 32) {
        sequence: u32 = 0, 32;
        class: u32 = 32, 8;
        index: u32 = 40, 24;
        sampling_rate: u32 = 64, 32;
        pool: u32 = 96, 32;
        lost: u32 = 128, 32;
        input_format: u32 = 160, 2;
        input: u32 = 162, 30;
        output_format: u32 = 192, 2;
        output: u32 = 194, 30;
        records: u32 = 224, 32;
    }

    CounterSample("sFlow counters", 16) {
        sequence: u32 = 0, 32;
        class: u32 = 32, 32;
        index: u32 = 64, 32;
        records: u32 = 96, 32;
    }

    CompactCounterSample("sFlow compact counters", 12) {
        sequence: u32 = 0, 32;
        class: u32 = 32, 8;
        index: u32 = 40, 24;
        records: u32 = 64, 32;
    }

    /// The notification of one dropped frame.
    Discard("sFlow discard", 32) {
        sequence: u32 = 0, 32;
        class: u32 = 32, 32;
        index: u32 = 64, 32;
        /// Drops of which the agent has not told, since its start.
        lost: u32 = 96, 32;
        input: u32 = 128, 32;
        output: u32 = 160, 32;
        reason: u32 = 192, 32;
        records: u32 = 224, 32;
    }

    /// The frame's first bytes follow it, as an opaque string.
    SampledHeader("sFlow header", 12) {
        protocol: u32 = 0, 32;
        frame_length: u32 = 32, 32;
        stripped: u32 = 64, 32;
    }

    /// In this and the next two, a counter that the agent lacks has all bits set.
    InterfaceCounters("sFlow interface", 88) {
        index: u32 = 0, 32;
        bits_per_second: u64 = 64, 64;
        is_up: bool = 190, 1;
        is_enabled: bool = 191, 1;
        in_octets: u64 = 192, 64;
        in_discards: u32 = 352, 32;
        in_errors: u32 = 384, 32;
        out_octets: u64 = 448, 64;
        out_discards: u32 = 608, 32;
        out_errors: u32 = 640, 32;
    }

    EthernetCounters("sFlow Ethernet", 52) {
        fcs_errors: u32 = 32, 32;
        symbol_errors: u32 = 384, 32;
    }

    PfcCounters("sFlow PFC", 20) {
        requests: u32 = 0, 32;
        indications: u32 = 32, 32;
        paused_microseconds: u32 = 64, 32;
        storms_detected: u32 = 96, 32;
        storms_ended: u32 = 128, 32;
    }
}

impl From<CompactFlowSample> for FlowSample {
    fn from(compact: CompactFlowSample) -> Self {
        Self {
            sequence: compact.sequence,
            class: compact.class,
            index: compact.index,
            sampling_rate: compact.sampling_rate,
            pool: compact.pool,
            lost: compact.lost,
            input_format: compact.input_format,
            input: compact.input,
            output_format: compact.output_format,
            output: compact.output,
            records: compact.records,
        }
    }
}

impl From<CompactCounterSample> for CounterSample {
    fn from(CompactCounterSample { sequence, class, index, records }: CompactCounterSample) -> Self {
        Self { sequence, class, index, records }
    }
}
