//! The formatting of `printf` in device code, which follows the C library's.
//!
//! Vendors pass the arguments in different ways, so each instruction set supplies them through [`Arguments`].

use super::Outcome;

/// The greatest width or precision that is obeyed.
const MAX_WIDTH: usize = 4096;

#[derive(Default)]
struct Conversion {
    flags: Vec<u8>,
    width: usize,
    precision: Option<usize>,
    bits: u32,
    /// The elements of an OpenCL vector, or 0.
    elements: u64,
    letter: u8,
}

/// The arguments after the format, in order.
pub trait Arguments {
    /// The next `size` bytes, from a multiple of `align`.
    fn number(&mut self, size: u64, align: u64) -> u64;

    /// At most `limit` bytes of the next string. `None` for a null pointer.
    fn string(&mut self, limit: usize) -> Outcome<Option<Vec<u8>>>;
}

pub fn format(format: &[u8], arguments: &mut dyn Arguments) -> Outcome<Vec<u8>> {
    let mut out = Vec::new();
    let mut rest = format;
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        out.extend(&rest[..percent]);
        let start = &rest[percent..];
        rest = &start[1..];
        let it = Conversion::read(&mut rest, &mut || arguments.number(4, 4) as i32);
        if it.elements > 0 {
            it.vector(&mut out, &mut |size, align| arguments.number(size, align));
            continue;
        }
        let mut argument = |size| arguments.number(size, size);
        match it.letter {
            b'%' => out.push(b'%'),
            b'c' => it.pad(&mut out, "", &[argument(4) as u8], false),
            b's' => {
                let text = arguments.string(it.precision.unwrap_or(usize::MAX))?;
                it.pad(&mut out, "", text.as_deref().unwrap_or(b"(null)"), false);
            }
            b'p' => match argument(8) {
                0 => it.pad(&mut out, "", b"(nil)", false),
                pointer => it.pad(&mut out, "0x", format!("{pointer:x}").as_bytes(), true),
            },
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => {
                it.integer(&mut out, argument(if it.bits == 64 { 8 } else { 4 }))
            }
            b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A' => {
                it.float(&mut out, f64::from_bits(argument(8)))
            }
            _ => out.extend(&start[..start.len() - rest.len()]),
        }
    }
    out.extend(rest);
    Ok(out)
}

/// Splits off the longest start of `text` whose bytes are all in `set`.
fn take<'a>(text: &mut &'a [u8], set: &[u8]) -> &'a [u8] {
    let taken;
    (taken, *text) = text.split_at(text.iter().take_while(|byte| set.contains(byte)).count());
    taken
}

impl Conversion {
    /// Parses what follows a `%`. `star` gives the argument for a width or a precision of `*`.
    fn read(text: &mut &[u8], star: &mut dyn FnMut() -> i32) -> Conversion {
        let mut number = |text: &mut &[u8]| match take(text, b"*") {
            [] => take(text, b"0123456789")
                .iter()
                .fold(0_i32, |all, digit| all.saturating_mul(10).saturating_add((digit - b'0').into())),
            _ => star(),
        };
        let mut flags = take(text, b"-+ #0").to_vec();
        let width = number(text);
        if width < 0 {
            flags.push(b'-');
        }
        let precision = if take(text, b".").is_empty() { None } else { usize::try_from(number(text)).ok() };
        let elements = if take(text, b"v").is_empty() { 0 } else { number(text).clamp(1, 16) as u64 };
        let bits = match take(text, b"hlLzjt") {
            [] | b"hl" => 32,
            b"h" => 16,
            b"hh" => 8,
            _ => 64,
        };
        let letter = text.split_off_first().copied().unwrap_or(0);
        Conversion {
            flags,
            width: MAX_WIDTH.min(width.unsigned_abs() as usize),
            precision: precision.map(|it| it.min(MAX_WIDTH)),
            bits,
            elements,
            letter,
        }
    }

    fn vector(&self, out: &mut Vec<u8>, argument: &mut dyn FnMut(u64, u64) -> u64) {
        let size = u64::from(self.bits / 8);
        let slots = self.elements.next_power_of_two();
        let values: Vec<_> =
            (0..slots).map(|slot| argument(size, if slot == 0 { size * slots } else { size })).collect();
        for (index, &bits) in values[..self.elements as usize].iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            match (self.letter, size) {
                (b'd' | b'i' | b'u' | b'o' | b'x' | b'X', _) => self.integer(out, bits),
                (_, 8) => self.float(out, f64::from_bits(bits)),
                _ => self.float(out, f32::from_bits(bits as u32).into()),
            }
        }
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    fn sign(&self, negative: bool) -> &'static str {
        if negative {
            "-"
        } else if self.has(b'+') {
            "+"
        } else if self.has(b' ') {
            " "
        } else {
            ""
        }
    }

    fn pad(&self, out: &mut Vec<u8>, prefix: &str, body: &[u8], zeros: bool) {
        let fill = |byte| vec![byte; self.width.saturating_sub(prefix.len() + body.len())];
        let start = out.len();
        let prefix = prefix.as_bytes();
        if self.has(b'-') {
            out.extend([prefix, body, &fill(b' ')].concat());
        } else if self.has(b'0') && zeros {
            out.extend([prefix, &fill(b'0'), body].concat());
        } else {
            out.extend([&fill(b' '), prefix, body].concat());
        }
        if self.letter.is_ascii_uppercase() {
            out[start..].make_ascii_uppercase();
        }
    }

    fn integer(&self, out: &mut Vec<u8>, bits: u64) {
        let unused = 64 - self.bits;
        let signed = matches!(self.letter, b'd' | b'i');
        let value = (bits << unused) as i64 >> unused;
        let magnitude = if signed { value.unsigned_abs() } else { bits << unused >> unused };
        let digits = match self.letter {
            _ if magnitude == 0 => String::new(),
            b'o' => format!("{magnitude:o}"),
            b'x' | b'X' => format!("{magnitude:x}"),
            _ => magnitude.to_string(),
        };
        let digits = format!("{digits:0>0$}", self.precision.unwrap_or(1));
        let prefix = match self.letter {
            _ if signed => self.sign(value < 0),
            b'o' if self.has(b'#') && !digits.starts_with('0') => "0",
            b'x' | b'X' if self.has(b'#') && magnitude != 0 => "0x",
            _ => "",
        };
        self.pad(out, prefix, digits.as_bytes(), self.precision.is_none());
    }

    fn float(&self, out: &mut Vec<u8>, value: f64) {
        let sign = self.sign(value.is_sign_negative());
        let magnitude = value.abs();
        if !value.is_finite() {
            return self.pad(out, sign, if value.is_nan() { b"nan" } else { b"inf" }, false);
        }
        let precision = self.precision.unwrap_or(6);
        let scientific = |precision: usize| {
            let text = format!("{magnitude:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            (digits.to_owned(), exponent.parse::<i32>().ok())
        };
        let letter = self.letter.to_ascii_lowercase();
        let (mut digits, exponent) = match letter {
            b'f' => (format!("{magnitude:.precision$}"), None),
            b'e' => scientific(precision),
            b'a' => hexadecimal(magnitude, self.precision),
            _ => match (precision.max(1) as i32, scientific(precision.max(1) - 1)) {
                (digits, (_, Some(exponent))) if (-4..digits).contains(&exponent) => {
                    (format!("{magnitude:.0$}", (digits - 1 - exponent) as usize), None)
                }
                (_, parts) => parts,
            },
        };
        if !digits.contains('.') {
            digits.push('.');
        }
        if letter == b'g' && !self.has(b'#') || letter == b'a' && self.precision.is_none() {
            digits.truncate(digits.trim_end_matches('0').len());
        }
        let digits = if self.has(b'#') { &digits } else { digits.trim_end_matches('.') };
        match exponent {
            Some(exponent) if letter == b'a' => {
                self.pad(out, &format!("{sign}0x"), format!("{digits}p{exponent:+}").as_bytes(), true)
            }
            Some(exponent) => self.pad(out, sign, format!("{digits}e{exponent:+03}").as_bytes(), true),
            None => self.pad(out, sign, digits.as_bytes(), true),
        }
    }
}

/// The digits and the binary exponent for `%a`.
fn hexadecimal(magnitude: f64, precision: Option<usize>) -> (String, Option<i32>) {
    let field = (magnitude.to_bits() >> 52) as i32;
    let fraction = magnitude.to_bits() & ((1 << 52) - 1);
    let places = precision.unwrap_or(13);
    let unit = (1_u64 << (4 * 13_usize.saturating_sub(places))) as f64;
    let rounded = (((u64::from(field != 0) << 52 | fraction) as f64 / unit).round_ties_even() * unit) as u64;
    let digits = format!("{:013x}", rounded & ((1 << 52) - 1));
    (
        format!("{:x}.{digits:0<places$.places$}", rounded >> 52),
        Some(if magnitude == 0.0 { 0 } else { field.max(1) - 1023 }),
    )
}
