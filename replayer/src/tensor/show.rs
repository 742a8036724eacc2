//! Formats a tensor for `py print` and `gpu tensor`: its type and shape, its range, its NaNs and a corner of its
//! values.

use super::Tensor;
use super::element::Number;

/// How many indices are shown of the last four axes, the last axis first. Any other axis shows only index 0.
const CORNER: [u64; 4] = [8, 6, 2, 2];

/// How many elements pass a test, and the first of them.
#[derive(Default)]
struct Tally {
    count: u64,
    first: Option<u64>,
}

impl Tally {
    fn add(&mut self, number: u64) {
        self.count += 1;
        self.first.get_or_insert(number);
    }
}

impl Tensor {
    /// Its type, shape and place, its range, and a corner of its values.
    pub fn show(&self) -> String {
        let description = &self.description;
        let device = match crate::printable(&description.device) {
            device if device.is_empty() => device,
            device => format!(" on {device}"),
        };
        let mut text =
            format!("{} {:?}{device}, at {:#x}\n", self.element.name, description.shape, description.address);
        if description.count() > 1 {
            text += &self.statistics();
        }
        text + &self.corner(0, 0, "\n") + "\n"
    }

    /// Its values on one line.
    pub fn show_briefly(&self) -> String {
        self.corner(0, 0, "")
    }

    fn statistics(&self) -> String {
        let mut nans = Tally::default();
        let mut infinities = Tally::default();
        let mut range: Option<[Number; 2]> = None;
        let mut sum = 0.0;
        for (number, value) in (0..).zip(self.numbers()) {
            if value.as_float().is_nan() {
                nans.add(number);
            } else if value.as_float().is_infinite() {
                infinities.add(number);
            } else {
                sum += value.as_float();
                let [least, most] = range.get_or_insert([value; 2]);
                if value.is_less_than(*least) {
                    *least = value;
                } else if most.is_less_than(value) {
                    *most = value;
                }
            }
        }
        let mut parts = Vec::new();
        if let Some([least, most]) = range.map(|both| both.map(|it| self.element.show(it))) {
            let mean = sum / (self.description.count() - nans.count - infinities.count) as f64;
            parts.push(format!("min {least}, max {most}, mean {:?}", mean as f32));
        }
        if let Number::Float(_) = self.number(0) {
            parts.push(self.tally("NaNs", &nans));
            parts.push(self.tally("infinities", &infinities));
        }
        parts.join("; ") + "\n"
    }

    fn tally(&self, name: &str, tally: &Tally) -> String {
        match tally.first {
            Some(first) => format!("{name}: {}, first at {:?}", tally.count, self.description.indices(first)),
            None => format!("{name}: 0"),
        }
    }

    /// Formats the first few elements along `axis` and the later axes. `outer` is the row-major number of the indices
    /// before `axis`.
    fn corner(&self, axis: usize, outer: u64, line_break: &str) -> String {
        let shape = &self.description.shape;
        let Some(&size) = shape.get(axis) else { return self.element.show(self.number(outer)) };
        let later_axes = shape.len() - 1 - axis;
        let shown = size.min(CORNER.get(later_axes).copied().unwrap_or(1));
        let item = |index| self.corner(axis + 1, outer.wrapping_mul(size).wrapping_add(index), line_break);
        let mut items: Vec<_> = (0..shown).map(item).collect();
        if shown < size {
            items.push("...".into());
        }
        let mut separator = ", ".to_owned();
        if later_axes > 0 && !line_break.is_empty() {
            separator = format!(",{line_break}{}", " ".repeat(axis + 1));
        }
        format!("[{}]", items.join(&separator))
    }
}
