//! A bounded store of Prometheus series, and its text form.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use prometheus::{
    TextEncoder,
    proto::{self, MetricType},
};

use crate::model::Histogram;

/// Upper bounds in nanoseconds: 2 µs to 5 s.
const BUCKETS: [u64; 20] = {
    let mut bounds = [0; 20];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] = [1000, 2000, 5000][(index + 1) % 3] * 10_u64.pow((index as u32 + 1) / 3);
        index += 1;
    }
    bounds
};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family {
    /// Without the prefix `ibwatch_`. One that ends in `_total` is a counter.
    pub name: &'static str,
    pub help: &'static str,
    pub labels: &'static [&'static str],
}

#[derive(Clone)]
enum Value {
    Number(f64),
    /// The counts up to each bound and beyond the last, and the sum in nanoseconds.
    Histogram(Box<([u64; BUCKETS.len() + 1], u64)>),
}

type Key = (&'static Family, Arc<[String]>);

#[derive(Clone, Default)]
pub struct Series {
    values: BTreeMap<Key, Value>,
}

fn key(family: &'static Family, labels: &[&str]) -> Key {
    debug_assert_eq!(family.labels.len(), labels.len(), "{}", family.name);
    (family, labels.iter().map(|&label| label.to_owned()).collect())
}

impl Series {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn contains(&self, family: &'static Family, labels: &[&str]) -> bool {
        self.values.contains_key(&key(family, labels))
    }

    pub fn add(&mut self, family: &'static Family, labels: &[&str], amount: f64) {
        if let Value::Number(value) = self.values.entry(key(family, labels)).or_insert(Value::Number(0.0)) {
            *value += amount;
        }
    }

    pub fn observe(&mut self, family: &'static Family, labels: &[&str], distribution: &Histogram) {
        if let Value::Histogram(histogram) =
            self.values.entry(key(family, labels)).or_insert(Value::Histogram(Box::default()))
        {
            for (bound, count) in distribution.buckets() {
                histogram.0[BUCKETS.partition_point(|&bucket| bucket < bound)] += count;
            }
            histogram.1 = histogram.1.saturating_add(distribution.sum);
        }
    }

    /// Removes the series of every family whose first labels are these.
    pub fn remove_starting_with(&mut self, first: &[&str]) {
        let first: Arc<[String]> = first.iter().map(|&label| label.to_owned()).collect();
        let mut next = self.values.keys().next().map(|key| key.0);
        while let Some(family) = next {
            let following = self.values.range((family, first.clone())..).map(|(key, _)| key);
            let keys: Vec<_> =
                following.take_while(|key| key.0 == family && key.1.starts_with(&first)).cloned().collect();
            for key in &keys {
                self.values.remove(key);
            }
            // No label sorts after this one.
            let last: Arc<[String]> = Arc::new([char::MAX.to_string()]);
            next = self.values.range((family, last)..).next().map(|(key, _)| key.0);
        }
    }

    pub fn remove_zeros(&mut self) {
        self.values.retain(|_, value| match value {
            Value::Number(number) => *number != 0.0,
            Value::Histogram(histogram) => histogram.0.iter().any(|&count| count != 0),
        });
    }

    pub fn extend(&mut self, other: &Self) {
        self.values.extend(other.values.iter().map(|(key, value)| (key.clone(), value.clone())));
    }
}

/// What one scrape gets. It is turned into text by the server, and only if anyone asks.
#[derive(Default)]
pub struct Exposition {
    series: Series,
    text: OnceLock<String>,
}

impl Exposition {
    pub fn new(series: Series) -> Self {
        Self { series, text: OnceLock::new() }
    }

    pub fn text(&self) -> &str {
        self.text.get_or_init(|| {
            let series: Vec<_> = self.series.values.iter().collect();
            let families: Vec<_> = series.chunk_by(|one, other| one.0.0 == other.0.0).map(family).collect();
            TextEncoder::new().encode_to_string(&families).unwrap_or_default()
        })
    }
}

fn family(series: &[(&Key, &Value)]) -> proto::MetricFamily {
    let ((described, _), first) = series[0];
    let kind = match first {
        Value::Histogram(_) => MetricType::HISTOGRAM,
        Value::Number(_) if described.name.ends_with("_total") => MetricType::COUNTER,
        Value::Number(_) => MetricType::GAUGE,
    };
    let mut family = proto::MetricFamily::default();
    family.set_name(format!("ibwatch_{}", described.name));
    family.set_help(described.help.to_owned());
    family.set_field_type(kind);
    family.set_metric(
        series.iter().map(|((_, labels), value)| metric(described.labels, labels, value)).collect(),
    );
    family
}

fn metric(names: &[&str], labels: &[String], value: &Value) -> proto::Metric {
    let pair = |(name, value): (&&str, &String)| {
        let mut pair = proto::LabelPair::default();
        pair.set_name((*name).to_owned());
        pair.set_value(value.clone());
        pair
    };
    let mut metric = proto::Metric::from_label(names.iter().zip(labels).map(pair).collect());
    match value {
        // The encoder reads whichever of the two its family's type calls for.
        &Value::Number(number) => {
            let (mut counter, mut gauge) = (proto::Counter::default(), proto::Gauge::default());
            counter.set_value(number);
            gauge.set_value(number);
            metric.set_counter(counter);
            metric.set_gauge(gauge);
        }
        Value::Histogram(counted) => {
            let (mut histogram, mut cumulative) = (proto::Histogram::default(), 0);
            let buckets = BUCKETS.iter().zip(counted.0).map(|(&bound, count)| {
                let mut bucket = proto::Bucket::default();
                cumulative += count;
                bucket.set_upper_bound(bound as f64 / 1e9);
                bucket.set_cumulative_count(cumulative);
                bucket
            });
            histogram.set_bucket(buckets.collect());
            histogram.set_sample_count(counted.0.iter().sum());
            histogram.set_sample_sum(counted.1 as f64 / 1e9);
            metric.set_histogram(histogram);
        }
    }
    metric
}
