//! CSV in which other people's text cannot become a spreadsheet formula.

use anyhow::Result;

use crate::text::printable;

#[derive(Clone)]
pub struct Field(String);

impl Field {
    /// Text, or an empty field for `None`.
    pub fn text<'a>(text: impl Into<Option<&'a str>>) -> Self {
        let text = printable(text.into().unwrap_or_default());
        let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
        Self(if is_formula { format!("'{text}") } else { text.into_owned() })
    }

    pub fn number(number: impl ToString) -> Self {
        Self(number.to_string())
    }

    /// A number, or an empty field where it was not measured.
    pub fn measured(number: Option<impl ToString>) -> Self {
        Self(number.map(|number| number.to_string()).unwrap_or_default())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub struct Csv {
    pub columns: Vec<&'static str>,
    pub rows: Vec<Vec<Field>>,
}

impl Csv {
    pub fn to_text(&self, delimiter: u8) -> Result<String> {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(&self.columns)?;
        for row in &self.rows {
            writer.write_record(row.iter().map(Field::as_str))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_numbers_stay_numbers() {
        let row = vec![
            Field::text("=1+1"),
            Field::text("a,\"b\"\n"),
            Field::number(-3),
            Field::text(None),
        ];
        let csv = Csv { columns: vec!["a", "b", "c", "d"], rows: vec![row] };
        assert_eq!(csv.to_text(b',').unwrap(), "a,b,c,d\n'=1+1,\"a,\"\"b\"\"\\n\",-3,\n");
    }
}
